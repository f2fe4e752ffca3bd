"""The replicas' metrics as one page."""

from collections.abc import Iterable


def merged(pages: Iterable[tuple[str, str]]) -> str:
    """Labels each sample with its replica. Prometheus wants the samples of a family together."""
    families: dict[str, dict[str, None]] = {}
    for replica, page in pages:
        family: dict[str, None] = {}
        for line in page.splitlines():
            if line.startswith("#"):
                family = families.setdefault(line.split()[2], {})
            else:
                sample, _, value = line.rpartition(" ")
                name, _, labels = sample.partition("{")
                line = f'{name}{{replica="{replica}"{"," + labels if labels else "}"} {value}'
            family[line] = None
    return "".join(f"{line}\n" for family in families.values() for line in family)
