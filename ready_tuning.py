"""What fine-tuning ready-rvos needs: labels as choices among its tracks, lessons about looks, and scores.

The frozen networks see each video once. A label then says which track a text means, so boxes serve as well as masks.
Where there are no frames, the labelled tracks themselves are the candidates, as in `refer`.

Axes: b texts, t key frames, n tracks, c SigLIP's channels.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from einops import rearrange
from torch import Tensor
from tqdm import tqdm

from planner_refiner import load
from pr_support.datasets.detected import LabelledBoxes, share_missed
from pr_support.datasets.masks import Expression, MaskVideo, Rectangles
from pr_support.datasets.referrals import Referrals
from pr_support.datasets.rvos.scoring import score_video, summary
from pr_support.datasets.splits import Splits, texts_of
from pr_support.devices import default_device, recompute
from pr_support.errors import InputError
from pr_support.pretrained.lessons import SAME_SUBJECT, alike
from pr_support.pretrained.things import Things
from pr_support.tracking.boxes import own_tracks
from pr_support.tracking.cues import LEAST_FIT, RIVAL_GAP, USUAL_FIT, Cues
from pr_support.training import processes
from pr_support.training.settings import Settings
from pr_support.training.track_batches import TrackBatches
from pr_support.video.frames import Video
from pr_support.video.key_frames import KeyFrames
from pr_support.video.lazy_masks import BoxMasks, Found
from ready import Candidates, ReadyConfig, ReadyRVOS


@dataclass(frozen=True, kw_only=True)
class ReadySettings(Settings):
    """Fine-tune ready-rvos on masks or boxes. Add --preset to see another's defaults."""

    preset: str  # toy, ready, small, finetune or paper. By default toy, or ready with --data.
    rehearsed: int = 32  # generated texts in each iteration, so that the model keeps what the labels do not show
    model: ReadyConfig


def needs_own_detector(settings: ReadySettings, splits: Splits[MaskVideo]) -> bool:
    """Whether DETR misses most of the labelled objects, and there are masks from which to train a segmenter."""
    if not (filmed := [video for video in splits.train if video.has_frames]):
        return False
    missed = share_missed(settings.model.detector, filmed)
    if processes.rank() == 0:
        print(f"the ready model's detector misses {missed:.0%} of the labelled objects, in a sample of frames")
    return missed > 0.5 and all(video.has_masks and video.has_frames for video in splits.everything)


class Seen:
    """One labelled video, past the frozen networks."""

    def __init__(self, model: ReadyRVOS, video: MaskVideo, watch: Callable[[KeyFrames], Things]) -> None:
        self.model, self.video, self.frames = model, video, model.key_frames(video.video, len(video.texts))
        self.labels = LabelledBoxes(video, self.frames)
        self.things = watch(self.frames) if video.has_frames else None
        self.phrases = model.phrases(video.texts) if self.things else torch.empty(0)
        self.boxes = self.things.tracks.boxes if self.things else self.labels.as_tracks(len(self.frames.indices))
        self.overlaps = self.labels.overlaps(self.boxes)

    def meant(self, said: Expression) -> Tensor | None:
        """[n] booleans: the best track of each of a text's objects. None if one has no track, or no labelled frame."""
        overlaps = [self.overlaps.get(name, torch.zeros(1)) for name in said.objects]
        if not self.boxes.shape[1] or not all(own.any() for own in overlaps):
            return None
        return torch.isin(torch.arange(self.boxes.shape[1]), torch.tensor([own.argmax() for own in overlaps]))

    def candidates(self) -> list[Candidates]:
        """For each text, under the lessons that the model has now."""
        if self.things:
            return [self.model.candidates(self.frames, self.things, own) for own in self.phrases]
        tracks, seconds, _ = own_tracks(self.boxes.numpy(), self.model.config.fps)
        cues = torch.from_numpy(Cues(tracks, seconds)(np.full((self.boxes.shape[1], 3), USUAL_FIT)))
        return [Candidates(np.arange(self.boxes.shape[1]), self.boxes, cues[None])] * len(self.video.texts)

    def examples(self) -> Referrals | None:
        """The texts whose objects are among their candidates."""
        truths = [self.meant(said) for said in self.video.expressions]
        rows = [
            (text, among.cues[0], meant[among.rows])
            for text, meant, among in zip(self.video.texts, truths, self.candidates() if self.boxes.numel() else [])
            if meant is not None and meant[among.rows].sum() == meant.sum()
        ]
        if not rows:
            return None
        texts, cues, meants = zip(*rows)
        return Referrals(list(texts), torch.stack(cues), torch.stack(meants))

    def wanted_gains(self, text: int) -> tuple[Tensor, Tensor]:
        """Tracks' [n, c] looks, and by how much one label would change their fit to its subject.

        What a text means fits its subject. The rest may fit too, as the right dog does in "the dog on the left",
        unless the subject is all that the text says.
        """
        said, phrases = self.video.expressions[text], self.phrases[text]
        if not self.things or (meant := self.meant(said)) is None:
            return torch.empty(0), torch.empty(0)
        fits = torch.from_numpy(self.model.fits(self.things, phrases)[:, :2]).mean(-1)
        gains = (USUAL_FIT - fits).clamp(min=0) * meant
        if phrases[0] @ phrases[1] > SAME_SUBJECT:
            most = (fits + gains)[meant].min() - 2 * RIVAL_GAP if meant.any() else LEAST_FIT - RIVAL_GAP
            gains -= (fits - most).clamp(min=0) * ~meant
        is_double = sum((self.overlaps[name] for name in said.objects), torch.zeros_like(fits)).bool() & ~meant
        return self.things.looks[~is_double], gains[~is_double]

    def find(self, one_target: bool = False) -> list[Found]:
        model, texts = self.model, self.video.texts
        if self.things:
            return model.find(self.frames, self.things, texts, self.phrases, one_target)
        pairs = zip(self.candidates(), texts)
        return [model.choose(among, model.chances(among.cues, [text])[0], one_target) for among, text in pairs]

    def segment(self) -> BoxMasks:
        """As the model's own `segment`. Without frames, the masks are filled boxes."""
        if self.things:
            return self.model.masks(self.frames, self.find())
        return BoxMasks(self.frames, self.find(), self.fill)

    def fill(self, _: Tensor, boxes: Tensor) -> np.ndarray:
        named = {str(n): box for n, box in enumerate(boxes.tolist())}
        return Rectangles(self.video.video, {0: named})(list(named), [0])[:, 0]

    def verdicts(self) -> list[tuple[bool, bool]]:
        """For each text, whether its likeliest track is meant, and whether exactly what it means is chosen."""

        def objects(found: Found) -> set[str | None]:
            overlaps = self.labels.overlaps(rearrange(found.vectors, "n t box -> t n box"))
            return {next((name for name in overlaps if overlaps[name][n]), None) for n in range(len(found.vectors))}

        verdicts = []
        for said, likeliest, chosen in zip(self.video.expressions, self.find(one_target=True), self.find()):
            exact = objects(chosen) == set(said.objects)
            if self.overlaps.keys() >= set(said.objects):  # or the labelled frames cannot tell
                verdicts.append((exact or not objects(likeliest).isdisjoint(said.objects), exact))
        return verdicts


class Tuning:
    """A run's model and videos. Whatever is wrong with them shows as this is built, before the first step."""

    def __init__(self, settings: ReadySettings, splits: Splits[MaskVideo]) -> None:
        self.settings, self.train, everything = settings, splits.train, splits.everything
        self.model: ReadyRVOS = load(settings.init or "ready-rvos", "rvos")
        self.model.config = replace(settings.model, one_target=splits.always_one_target)
        self.with_masks = all(video.has_masks and video.has_frames for video in everything)
        self._things, self._seen = dict[Video, Things](), dict[int, Seen]()
        for video in everything:
            self.model.key_frames(video.video, len(video.texts))
        self.model.remember(texts_of(everything))
        if settings.checkpointing:
            recompute(self.model.refiner, "step")
        if settings.iterations:
            self.check()

    def seen(self, video: MaskVideo) -> Seen:
        if id(video) not in self._seen:
            self._seen[id(video)] = Seen(self.model, video, self.watch)
        return self._seen[id(video)]

    def watch(self, frames: KeyFrames) -> Things:
        if frames.video not in self._things:  # a video's early labels may train, and its late ones test
            self._things[frames.video] = self.model.watch(frames)
        return self._things[frames.video]

    def check(self) -> None:
        """Watch the training videos, and say what the detector has left to learn from."""
        watching = tqdm(self.train, "watching videos", unit="video", disable=None, delay=2)
        found = [self.seen(video).meant(said) is not None for video in watching for said in video.expressions]
        if not any(found):
            raise InputError("the detector follows none of the labelled objects: label masks, and use --preset small")
        if not all(found) and processes.rank() == 0:
            print(f"{found.count(False)} of {len(found)} texts are left out, since no track follows what they mean")

    def teach(self) -> None:
        """Give a lesson to each subject that SigLIP misjudges."""
        labels = [(seen, text) for seen in map(self.seen, self.train) for text in range(len(seen.phrases))]
        for subject, rows in alike([seen.phrases[text, 0] for seen, text in labels]):
            looks, gains = map(torch.cat, zip(*(Seen.wanted_gains(*labels[row]) for row in rows)))
            if gains.any():
                self.model.lessons.add(subject, looks, gains)
        self.model.lessons.to(default_device())
        self.model.config = replace(self.model.config, taught=self.model.lessons.shape)

    def batches(self) -> TrackBatches:
        labelled = [(video.name, own) for video in self.train if (own := self.seen(video).examples())]
        batches = TrackBatches(labelled, self.settings.rehearsed, self.settings)
        self.model.remember([said.text for said in batches.generated])
        return batches

    def segment(self, video: MaskVideo) -> BoxMasks:
        return self.seen(video).segment()

    def evaluate(self, videos: Sequence[MaskVideo]) -> dict[str, float]:
        """J and F need true masks. With boxes, the choice of tracks is scored."""
        if not videos:
            return {}
        if self.with_masks:
            return summary(processes.share_out(lambda v: score_video(v, self.segment(v).at(v.labelled)), videos))
        verdicts = processes.share_out(lambda video: self.seen(video).verdicts(), videos)
        return {name: 100 * float(np.mean(own)) for name, own in zip(("right track", "exact"), zip(*verdicts))}
