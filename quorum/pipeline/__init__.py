"""Frames in, a run out."""
