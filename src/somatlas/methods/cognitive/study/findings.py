"""What a study found, in sentences that the terminal and the page share."""

from typing import Any

from somatlas.methods.cognitive.study.design import CONFIGURATIONS, WORDS
from somatlas.methods.cognitive.study.results import Difference, Results
from somatlas.methods.cognitive.tableau import are_types, random_score

CAUTION = "These maps describe the style of texts. They are no basis for judging a person."


def findings(results: Results) -> list[str]:
    found, best, chance = results.differences(), results.best(), results.chance

    def mean(distance: str | None, measure: str) -> float:
        return float(results.by_run(distance, measure).mean())

    def verdict(name: str, above: str, below: str) -> str:
        return _verdict(found[name], above, below)

    lines = [
        f"The best configuration is {best} ({CONFIGURATIONS[best]}). Chosen on one half of the held-out texts and "
        f"scored on the other, the best has an accuracy of {results.fair_accuracy().mean():.1%}, and chance has "
        f"{chance:.1%}: {verdict('best_over_chance', 'better than chance', 'worse than chance')}.",
        f"The tensor distance has an accuracy of {mean('tensor', 'accuracy'):.1%}, L1 of {mean('L1', 'accuracy'):.1%} "
        f"and L2 of {mean('L2', 'accuracy'):.1%}. Against L2: {verdict('tensor_over_l2_accuracy', 'better', 'worse')}.",
        f"Tensor maps have a topographic error of {mean('tensor', 'topographic_error'):.1%}, and L2 maps of "
        f"{mean('L2', 'topographic_error'):.1%}: {verdict('tensor_over_l2_topographic_error', 'worse', 'better')}. "
        f"By the paper's own topological error they have {mean('tensor', 'topological_error'):.1%} and "
        f"{mean('L2', 'topological_error'):.1%}: {verdict('tensor_over_l2_topological_error', 'worse', 'better')}.",
    ]
    if len(results.classes) == 2:
        lines.append("With two classes, a fuzzy map's two guesses are always right, so its score says nothing.")
    else:
        lines.append(
            f"The fuzzy map is right with one of two guesses for {mean('fuzzy tensor', 'accuracy'):.1%}, chance for "
            f"{2 * chance:.1%}, and L2 with two guesses for {mean('L2', 'top_two_accuracy'):.1%}. Against L2: "
            f"{verdict('fuzzy_over_l2_top_two', 'better', 'worse')}."
        )
    if are_types(results.classes):
        lines.append(
            f"Types that touch in a tableau differ in {mean(None, 'tableau_score'):.2f} letters, where 1 is perfect, "
            f"and in a random one in {random_score(results.classes):.2f}: "
            f"{_verdict(found['tableau_over_random'], 'worse than random', 'better than random', points=False)}."
        )
    for name, what in [("learned", "A learned distance"), (WORDS, "A learned distance between the texts' words")]:
        if f"{name}_over_l2_accuracy" in found:
            accuracy = results.of(name)["accuracy"].to_numpy().mean()
            lines.append(
                f"{what}, with a centre for each class, has an accuracy of {accuracy:.1%}. "
                f"Against L2: {verdict(f'{name}_over_l2_accuracy', 'better', 'worse')}."
            )
    return lines


def worth(summary: dict[str, Any]) -> str:
    """How often the kept map's first class is right."""
    accuracy, chance = summary["kept_accuracy"], summary["chance"]
    if accuracy is None:
        return "This map could not be tested on held-out texts."
    return f"On held-out texts, such a map's first class was right for {accuracy:.1%}, and chance is {chance:.1%}."


def _verdict(difference: Difference, above: str, below: str, points: bool = True) -> str:
    if difference.margin is None:
        return "too few runs to tell"
    mean, margin = difference.mean, difference.margin
    size = f"{100 * mean:+.1f} ± {100 * margin:.1f} points" if points else f"{mean:+.2f} ± {margin:.2f}"
    return f"{('no clear difference', above, below)[difference.sign]} ({size})"
