"""How often 95% intervals cover on hard designs: python -m benchmarks.coverage [WORD ...]"""

from benchmarks.harness import is_chosen, leastwise, print_heading, print_row
from tests.properties.coverage import DESIGNS, outcomes
from tests.service import Client

DRAWS = 2_000


def described(shares):
    others = [f"{name} in {shares[name]:.0%}" for name in ("null", "warns") if shares[name]]
    return ", ".join([f"{shares['covers']:.0%}"] * bool(shares["covers"]) + others)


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


if __name__ == "__main__":
    main()
