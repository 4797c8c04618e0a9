import pytest
import torch

from quorum.native import Call, Scattered, indices, kernels


@pytest.fixture
def arguments(device):
    generator = torch.Generator().manual_seed(0)
    coupling, (variance, slope) = (torch.rand(*shape, generator=generator) for shape in ((3, 6, 10), (2, 2, 10)))
    return {
        "coupling": coupling.to(device),
        "variance": variance.to(device),
        "slope": slope.to(device),
        "left": indices([0, 2], device),
        "right": indices([1, 2], device),
        "keyframe": indices([0, 1], device),
        "out": torch.zeros(2, 6, 7, dtype=torch.float64, device=device),
    }


def test_valid_arguments_reach_the_kernel(arguments):
    kernels.eliminate(**arguments)
    left, right = (arguments["coupling"][arguments[side]].double() for side in ("left", "right"))
    expected = (left * arguments["variance"][:, None]) @ right.mT
    torch.testing.assert_close(arguments["out"][..., :6].abs(), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("coupling", torch.Tensor.double, "coupling must be torch.float32"),
        ("left", torch.Tensor.int, "left must be torch.int64"),
        ("coupling", torch.Tensor.flatten, "coupling must have shape"),
        ("slope", lambda tensor: tensor[:, :9].contiguous(), "slope must have shape"),
        ("out", lambda tensor: tensor[:1], "out must have shape"),
        ("variance", lambda tensor: tensor.T.contiguous().T, "variance must be contiguous"),
        ("slope", lambda tensor: tensor[:1].expand(2, -1), "slope must be contiguous"),
    ],
)
def test_a_wrong_tensor_is_refused_by_name_even_after_a_valid_call(arguments, name, spoil, message):
    kernels.eliminate(**arguments)
    with pytest.raises(ValueError, match=message):
        kernels.eliminate(**arguments | {name: spoil(arguments[name])})


@pytest.mark.parametrize("values", [[0, 3], [-1, 0]])
@pytest.mark.parametrize("make", [indices, torch.tensor])
def test_indices_out_of_range_are_refused_before_anything_is_written(arguments, device, make, values):
    with pytest.raises(IndexError, match=r"left must lie in \[0, 3\)"):
        kernels.eliminate(**arguments | {"left": make(values, device=device)})
    assert not arguments["out"].any()


@pytest.mark.parametrize("inference", [False, True])
def test_indices_that_were_changed_later_are_checked_again(arguments, device, inference):
    with torch.inference_mode(inference):
        left = arguments["left"] = indices([0, 2], device)
        kernels.eliminate(**arguments)
        left[1:] += 1
        with pytest.raises(IndexError, match="left"):
            kernels.eliminate(**arguments)


def test_sizes_that_a_kernel_cannot_handle_are_refused():
    with pytest.raises(ValueError, match="requires rows >= 2"):
        corners(Scattered([torch.ones(1, 5, 16)]))


def corners(field):
    edge, positions, out = indices([0], "cpu"), torch.zeros(1, 2, 4, 4), torch.zeros(1, kernels.CORNER_PLANES, 4, 4)
    gram = torch.zeros(*field.shape[:3], kernels.NEIGHBOURS)
    kernels.corners(field=field, source=edge, target=edge, positions=positions, gram=gram, out=out)


def test_a_table_of_addresses_is_made_only_of_equal_tensors_and_no_tensor_passes_for_one():
    frame = torch.ones(3, 5, 16)
    corners(Scattered([frame, frame.mT.contiguous().mT]))
    with pytest.raises(ValueError, match="same dtype, shape and device"):
        Scattered([frame, frame[:2]])
    with pytest.raises(ValueError, match="field must be a list of"):
        corners(frame[None])


def test_a_call_runs_again_with_other_tensors_which_are_checked_too(arguments, device):
    call = Call(kernels.eliminate, arguments)
    call.run()
    doubled = torch.zeros_like(arguments["out"])
    call.run(variance=2 * arguments["variance"], out=doubled)
    assert doubled.any()
    assert torch.equal(doubled, 2 * arguments["out"])
    with pytest.raises(ValueError, match="out must stay"):
        call.run(out=doubled[:1])
    with pytest.raises(ValueError, match="variance must be contiguous"):
        call.run(variance=arguments["variance"].T.contiguous().T)
    with pytest.raises(IndexError, match="left"):
        call.run(left=indices([0, 3], device))
