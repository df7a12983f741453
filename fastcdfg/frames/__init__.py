"""Clips: video files, folders of images and arrays, each read as a stream of grey frames."""

from fastcdfg.frames.clip import ArrayClip, Clip
from fastcdfg.frames.find import ClipSource, find_clips, normal_clips

__all__ = ["ArrayClip", "Clip", "ClipSource", "find_clips", "normal_clips"]
