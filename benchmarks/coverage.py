"""How often 95% intervals cover on hard designs: python -m benchmarks.coverage [WORD ...]"""

from itertools import product

from benchmarks.harness import is_chosen, leastwise, print_heading, print_row
from tests.properties.coverage import (
    COMPARED,
    DESIGNS,
    NOISES,
    compare_covers,
    false_alarms,
    new_level_covers,
    outcomes,
)
from tests.service import Client

DRAWS = 2_000


def described(shares):
    others = [f"{name} in {shares[name]:.0%}" for name in ("null", "warns") if shares[name]]
    return ", ".join([f"{shares['covers']:.0%}"] * bool(shares["covers"]) + others)


def other_rows():
    """The title of each row that is not of a coefficient's interval, and how to measure it."""
    for groups, sizes in COMPARED.items():
        yield (
            f"`/compare` of a fixed term, in a mixed model of {groups}",
            lambda api, sizes=sizes: f"{compare_covers(api, DRAWS, sizes):.0%}",
        )
    yield (
        "A new level's prediction, in a mixed model of 5 groups",
        lambda api: f"{new_level_covers(api, DRAWS):.0%}",
    )
    for (name, noise), is_mixed in product(NOISES.items(), (False, True)):
        yield (
            f"A sound {'mixed model' if is_mixed else 'line'} with {name} noise",
            lambda api, kind=(noise, is_mixed): f"warns in {false_alarms(api, DRAWS, *kind):.1%}",
        )


def main():
    print_heading("design", "covers", "for comparison")
    with leastwise(warm_up_seconds=0) as service, Client(service.url) as api:
        for design in DESIGNS:
            if not is_chosen(design.title):
                continue
            usual = ""
            if design.usual:
                shares = outcomes(api, design, DRAWS, **design.usual)
                usual = f"`{', '.join(design.usual.values())}`: {described(shares)}"
            print_row(design.title, described(outcomes(api, design, DRAWS)), usual)
        for title, measure in other_rows():
            if is_chosen(title):
                print_row(title, measure(api), "")


if __name__ == "__main__":
    main()
