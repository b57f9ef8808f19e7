"""The names of videos, which tables, features and folders each spell in their own way."""

import unicodedata

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".ogv", ".avi", ".wmv", ".flv"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".mxf", ".dv", ".h264", ".hevc", ".gif", ".webp", ".apng"),
)


def tidy(text: str) -> str:
    """Single spaces, and accents joined to their letters, which macOS stores apart."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def folded(name: str) -> str:
    """What all spellings of a name share, whatever their letter case and spacing."""
    return tidy(name.casefold())


def without_extension(video: str) -> str:
    """Only a video's extension goes, since a name such as `clip_60.0_210.0` has none."""
    return video.rpartition(".")[0] if video.lower().endswith(VIDEO_SUFFIXES) else video


def video_key(video: str) -> str:
    """`Cars.MP4` and `cars` are the same video."""
    return folded(without_extension(video.strip()))
