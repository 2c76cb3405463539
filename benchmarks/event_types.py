"""Accuracy on logs with several event types, and the cost of the history stage."""

from functools import cache, partial

from benchmarks.datasets import SPLIT_SEEDS, load_dataset, load_published_split, split_last_days
from benchmarks.measurement import measure_interleaved
from benchmarks.trials import EXACT_PRIN, check_prefs2vec_against_wsr, evaluate_fit, measure_fit

BASELINES = ["repeat", "wsr"]
COST_CASES = [  # data set, include_seen, SPECs
    ("Tmall", False, ["rp3beta", "wrmf", "prefs2vec"]),
    ("Online Retail", True, ["ease", "prefs2vec", EXACT_PRIN]),
]


def benchmark_event_types(report):
    @cache  # Both tables need `prefs2vec` on Tmall.
    def fit_on_dataset(name, spec):
        return measure_fit(spec, load_dataset(name), seed=SPLIT_SEEDS[0])

    _measure_history_stage_cost(report, fit_on_dataset)
    columns = dict.fromkeys(["HR@10", "nDCG@10", "With history", "Without history"], "metric")
    table = report.add_table("accuracy", {"Data": "text", "Model": "text"} | columns)

    def add_rows(name, fit_model, test, min_hit_rate, min_ndcg):
        ndcgs = {}
        for spec in [*BASELINES, "prefs2vec", EXACT_PRIN]:
            trial = evaluate_fit(fit_model(spec), test, ["hit@10", "ndcg@10"])
            notes, ndcgs[spec] = trial.evaluation.notes, trial.evaluation.metrics["ndcg@10"]
            history_ndcgs = (notes[key]["ndcg@10"] for key in ("with_history", "without_history"))
            table.add_row(name, f"`{spec}`", *trial.values, *history_ndcgs)
            if spec not in BASELINES:
                table.check("HR@10", at_least=min_hit_rate)
                table.check("nDCG@10", at_least=min_ndcg)
                table.check("nDCG@10", at_least=ndcgs["repeat"])
        check_prefs2vec_against_wsr(report, name, ndcgs)

    _, test = load_published_split("Tmall")
    add_rows("Tmall", partial(fit_on_dataset, "Tmall"), test, 0.365, 0.182)
    table.add_row("Tmall", "MEMBER, as published", 0.337, 0.181, None, None)
    train, test = split_last_days(load_dataset("Taobao"), 1)
    add_rows("Taobao", partial(measure_fit, train=train, seed=SPLIT_SEEDS[0]), test, None, 0.158)


def _measure_history_stage_cost(report, fit_on_dataset):
    columns = {"Data": "text", "Model": "text", "Fit without the stage": "seconds"}
    columns |= {"Added": "seconds", "Ranking time ratio": "ratio"}
    table = report.add_table("history-cost", columns)
    for name, include_seen, specs in COST_CASES:
        for spec in specs:
            params = {"seed": SPLIT_SEEDS[0], "rescore_history": False}
            plain = measure_fit(spec, load_dataset(name), **params)
            rescored = fit_on_dataset(name, spec)  # These models have the stage by default.
            plain_ranking, rescored_ranking = measure_interleaved(
                partial(plain.result.recommend, include_seen=include_seen),
                partial(rescored.result.recommend, include_seen=include_seen),
            )
            ratio = rescored_ranking.seconds / plain_ranking.seconds
            table.add_row(name, f"`{spec}`", plain.seconds, rescored.seconds - plain.seconds, ratio)
            table.check("Added", at_most=max(5, plain.seconds / 2))
            table.check("Ranking time ratio", at_most=1.25)
