import json
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

from darknet_py.cli.operands import model_alone, runtime
from darknet_py.cli.progress import progress_bar
from darknet_py.datasets.reading import read_dataset, with_classes
from darknet_py.datasets.samples import Dataset
from darknet_py.detector import Detector
from darknet_py.evaluate import evaluate
from darknet_py.evaluate.mistakes import mistake_paths, save_mistakes
from darknet_py.model import Model
from darknet_py.model.names import class_names, known_names
from darknet_py.outputs.growing import json_array
from darknet_py.support.writing import check_derived, remove_ours


def run(args: Namespace) -> int:
    model = model_alone(args, only_to_run=True)
    dataset = read_dataset(args.data, None, args.split, args.images)
    args.names = known_names(model, args.names) or _names_in_order(dataset, model)
    dataset = with_classes(dataset, args.names)
    # A missing extra should show before the long part.
    if with_coco := args.coco or dataset.coco:
        from darknet_py.evaluate.coco_ap import coco_results, coco_scores
    if args.output:
        from darknet_py.evaluate.plots import plot_paths, save_plots

        results = Path(args.output, "detections.json")
        check_derived(
            [*plot_paths(Path(args.output)), *mistake_paths(Path(args.output)), *([results] if with_coco else [])],
            [args.data],
        )

    detector = Detector(model, letterbox=args.letterbox, **runtime(args, len(dataset.samples)))
    settings = {key: getattr(args, key) for key in ("iou", "threshold", "nms", "points")}
    evaluation = evaluate(detector, dataset, **settings, progress=partial(progress_bar, total=len(dataset.samples)))
    facts, saved = evaluation.to_dict(), []
    if with_coco:
        facts["coco"] = coco_scores(evaluation)
    if args.output:
        saved = [*save_plots(evaluation, Path(args.output)), *save_mistakes(evaluation, Path(args.output))]
        if with_coco:
            with json_array(results) as add:
                for record in coco_results(evaluation):
                    add(json.dumps(record))
            saved.append(results)
        else:
            remove_ours([results])
    print(json.dumps(facts) if args.json else "\n".join([_table(facts), *(f"saved {path}" for path in saved)]))
    return 0


def _names_in_order(dataset: Dataset, model: Model) -> tuple[str, ...]:
    """For a model whose classes are only numbers. Names that are those numbers keep their meaning."""
    numbers, own = class_names(model), dataset.names or ()
    return own if dataset.is_ordered and len(own) == len(numbers) and set(own) != set(numbers) else numbers


def _table(facts: dict[str, Any]) -> str:
    rows = [row for row in facts["classes"] if row["truths"] or row["fp"]]
    total = {**facts, "name": "all", "truths": facts["tp"] + facts["fn"], "ap": facts["map"]}
    width = max(len(row["name"]) for row in [*rows, {"name": "class"}])
    lines = [f"{'class':<{width}}  objects      AP  precision  recall      F1      TP      FP"]
    lines += [
        f"{row['name']:<{width}}{row['truths']:>9}{row['ap']:8.4f}{row['precision']:11.3f}{row['recall']:8.3f}"
        f"{row['f1']:8.3f}{row['tp']:>8}{row['fp']:>8}"
        for row in [*rows, total]
    ]
    score = f"mAP@{facts['iou']:g} = {facts['map']:.4f} on {facts['images']} pictures"
    if empty := sum(not row["truths"] for row in facts["classes"]):
        score += f"; {empty} classes have no objects and count as 0"
    lines += [
        "",
        score,
        f"The counts are at threshold {facts['threshold']:g}. "
        f"The best F1 is {facts['best_f1']:.3f}, at threshold {facts['best_threshold']:.3f}",
    ]
    if "coco" in facts:
        lines.append("COCO " + ", ".join(f"{key} {value:.4f}" for key, value in list(facts["coco"].items())[:6]))
    return "\n".join(lines)
