"""Every setting, with its default. Distances are in grid cells of 8x8 working pixels."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, PositiveFloat

from quorum.config.section import Section
from quorum.config.stack import StackConfig

# A frame's number from 0, or a time from the beginning such as "12.5s" or "1:30".
Moment = Annotated[int | str, BeforeValidator(lambda value: int(text) if (text := str(value)).isdecimal() else text)]


class CameraConfig(Section):
    """What is known about the camera, and what may be estimated."""

    calibration: Path | None = None  # a camera.json; its lens is then held fixed
    # The same as fx, fy, cx, cy in source pixels.
    intrinsics: tuple[PositiveFloat, PositiveFloat, float, float] | None = None
    focal: PositiveFloat | None = None  # a starting value in source pixels, in place of metadata or the prior
    distortion: bool = True  # estimate k1, k2 and the principal point where the data supports them
    rolling_shutter: bool = True  # estimate the readout time where the data supports it


class InputsConfig(Section):
    """Which frames to take, and what else is known about them."""

    start: Moment | None = None
    end: Moment | None = None  # the first that is left out
    stride: int = Field(default=1, ge=1)  # take every n-th frame
    topic: str | None = None  # of a ROS bag that has several cameras
    depth: Path | None = None  # a TUM depth.txt, or a folder of depth images
    depth_scale: float | None = Field(default=None, ge=1)  # their value for one metre, if not the usual one
    poses: Path | None = None  # a TUM trajectory, or one matrix per frame


class TrackingConfig(Section):
    """Resolution, keyframes and the graph."""

    pixels: int = Field(default=512 * 384, ge=160 * 120, le=1920 * 1080)  # larger frames are scaled down to this area
    keyframe_flow: float = Field(default=0.09, gt=0, le=0.3)  # mean flow that makes a keyframe, as a share of √area
    window: int = Field(default=6, ge=3, le=64)  # keyframes in local bundle adjustment
    neighbours: int = Field(default=5, ge=2, le=16)  # earlier keyframes that a new one is matched with
    loops: bool = True  # close loops, relocalise and join segments


class KernelConfig(Section):
    """Where Barron's shape α comes from."""

    # "consensus": votes of all views, per region. "per_edge": one edge's cosine. "fixed": `alpha` everywhere.
    mode: Literal["consensus", "per_edge", "fixed"] = "consensus"
    alpha: float = Field(default=0.0, ge=-2, le=2)  # the shape of a stable cell; unstable cells go down to -2


class FieldConfig(Section):
    """The embedding field, and one switch for each of its consumers."""

    enabled: bool = True
    dimensions: int = Field(default=256, ge=16, le=1024)
    flow_prior: bool = True
    topology: bool = True
    residual: bool = True
    stability: bool = True


class MotionConfig(Section):
    """What is taken to move."""

    movability: Path | None = None  # a user's priors by category, over the shipped ones


class Config(Section):
    """All settings."""

    camera: CameraConfig = CameraConfig()
    inputs: InputsConfig = InputsConfig()
    tracking: TrackingConfig = TrackingConfig()
    kernel: KernelConfig = KernelConfig()
    field: FieldConfig = FieldConfig()
    motion: MotionConfig = MotionConfig()
    stack: StackConfig = StackConfig()
