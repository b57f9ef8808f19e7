"""The benchmarks' measures: J and F for masks, recall and IoU for spans of time."""

from pr_support.metrics.masks import boundary_f, j_and_f, jaccard
from pr_support.metrics.spans import best_ious, rank_at, span_iou, span_scores

__all__ = ["best_ious", "boundary_f", "j_and_f", "jaccard", "rank_at", "span_iou", "span_scores"]
