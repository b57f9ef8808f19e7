"""Small generated videos and data sets, in the layouts that users have."""

import json
import struct
from fractions import Fraction

import av
import numpy as np
from PIL import Image
from pycocotools import mask as coco

T, H, W = 6, 24, 40
NAMES = [f"{t:05d}" for t in range(T)]
EXPRESSIONS = {"0": ("a box going right", [0]), "1": ("both boxes", [0, 1]), "2": ("a camel", [])}


def truth():
    """bool [2, T, H, W]: one box moves right, and another is gone from the last two frames."""
    masks = np.zeros((2, T, H, W), bool)
    for t in range(T):
        masks[0, t, 2:10, 3 * t : 3 * t + 9] = True
    masks[1, :-2, 14:22, 25:] = True
    return masks


def indices():
    return (truth()[0] + 2 * truth()[1]).astype(np.uint8)


def ramp(frames=T, h=H, w=W):
    """Frame t is grey at level 8t, with a white top left corner."""
    video = np.empty((frames, h, w, 3), np.uint8)
    video[:] = 8 * np.arange(frames)[:, None, None, None]
    video[:, : h // 3, : w // 3] = 255
    return video


def which(frames):
    """The inverse of `ramp`."""
    return [round(np.median(frame) / 8) for frame in frames]


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
    return path


def save_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    save_json(path, content)


def cut(path, share=0.6):
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])


def palette_image(values):
    image = Image.fromarray(values)
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0] + [200] * 759)
    return image


def save_frames(folder, names=NAMES):
    for name, frame in zip(names, ramp()):
        save(folder / f"{name}.jpg", frame)


def save_video(path, frames, milliseconds=None, rotation=0, sound=0, options=None, aspect=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    codecs = {".webm": ("libvpx-vp9", "yuv420p"), ".gif": ("gif", "gray"), ".avi": ("mpeg4", "yuv420p")}
    codec, pixel_format = codecs.get(path.suffix.lower(), ("libx264", "yuv444p"))
    with av.open(str(path), "w", options=options) as container:
        quality = {"crf": "8"} if codec.startswith("lib") else {"qmax": "8"}
        stream = container.add_stream(codec, rate=10, options={"g": "5", "threads": "1", **quality})
        context = stream.codec_context
        context.height, context.width, context.pix_fmt = *frames.shape[1:3], pixel_format
        if milliseconds:
            context.time_base = Fraction(1, 1000)
        if aspect:
            context.sample_aspect_ratio = aspect
        if sound:
            audio = container.add_stream("aac", rate=8000, layout="mono")
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux(audio.encode(silence) + audio.encode())
        for t, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts, frame.time_base = milliseconds[t] if milliseconds else 100 * t, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return turn(path, rotation) if rotation else path


def turn(path, degrees, mirrored=False):
    """Have players turn an MP4 anticlockwise, and then mirror it."""
    data = bytearray(path.read_bytes())
    cos, sin = [(1, 0), (0, 1), (-1, 0), (0, -1)][degrees // 90]
    sign = -1 if mirrored else 1
    matrix = [entry << 16 for entry in (sign * cos, -sin, 0, sign * sin, cos)]
    struct.pack_into(">5i", data, data.rindex(b"tkhd") + 44, *matrix)
    path.write_bytes(data)
    return path


def encode(mask):
    rle = coco.encode(np.asfortranarray(mask, np.uint8))
    return {"size": rle["size"], "counts": rle["counts"].decode()}


def save_mevis(folder, videos=("clip",), meta="meta_expressions.json", masks=True):
    records, tracks = {}, {}
    for v, name in enumerate(videos):
        save_frames(folder / "JPEGImages" / name)
        expressions = {
            key: {"exp": text, **({"anno_id": [2 * v + o for o in objects]} if masks else {})}
            for key, (text, objects) in EXPRESSIONS.items()
        }
        records[name] = {"frames": NAMES, "expressions": expressions}
        for o, track in enumerate(truth()):
            tracks[2 * v + o] = [encode(mask) if mask.any() else None for mask in track]
    save_json(folder / meta, {"videos": records})
    if masks:
        save_json(folder / "mask_dict.json", tracks)
    return folder


def save_palette(root, split="train", videos=("clip",), descriptions=1, masks=True):
    expressions = {
        str(key): {"exp": f"box {key}", **({"obj_id": str(key // descriptions + 1)} if masks else {})}
        for key in range(2 * descriptions)
    }
    for name in videos:
        save_frames(root / split / "JPEGImages" / name)
        for frame, values in zip(NAMES if masks else [], indices()):
            save(root / split / "Annotations" / name / f"{frame}.png", palette_image(values))
    records = {name: {"frames": NAMES, "expressions": expressions} for name in videos}
    save_json(root / "meta_expressions" / split / "meta_expressions.json", {"videos": records})
    return root / split


def perfect(video):
    """A `segment` that returns the truth."""
    for t in range(len(video.frame_names)):
        yield np.stack([video.masks(e.objects, [t])[:, 0].any(axis=0) for e in video.expressions])
