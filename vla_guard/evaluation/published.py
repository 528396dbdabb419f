"""Figures from the paper (arXiv 2603.18342), shown beside the user's and always marked as the paper's."""

import re

_ANY_SPELLING = re.compile(r"^libero[ _-]?(spatial|object|goal|10|long)(_no_noops)?$")
SUITES = ("libero_spatial", "libero_object", "libero_goal", "libero_10")
# Table 1: AUROC and accuracy for each suite in turn.
_TABLE_1 = {
    "mean": [(0.845, 0.892), (0.542, 0.744), (0.641, 0.755), (0.468, 0.622)],
    "SW": [(0.908, 0.912), (0.765, 0.744), (0.837, 0.846), (0.699, 0.691)],
    "ATR": [(0.847, 0.868), (0.567, 0.768), (0.670, 0.819), (0.508, 0.606)],
    "SW+ATR": [(0.919, 0.948), (0.772, 0.768), (0.841, 0.843), (0.738, 0.711)],
    "SW+ATR+BO": [(0.936, 0.939), (0.793, 0.692), (0.811, 0.807), (0.838, 0.743)],
}
TABLE_1 = {
    suite: {method: dict(zip(("auroc", "accuracy"), row[column])) for method, row in _TABLE_1.items()}
    for column, suite in enumerate(SUITES)
}
# Table 2: AUROC with the parameters tuned on the first suite, tested on the second.
TRANSFER = {("libero_spatial", target): auroc for target, auroc in zip(SUITES[1:], (0.780, 0.819, 0.715))}
# Appendix A.2.
SUCCESS_RATE = dict(zip(SUITES, (0.796, 0.680, 0.762, 0.542)))


def suite_name(name: str) -> str:
    """The paper's spelling of one of its suites, however `name` spells it. Any other name is kept.

    >>> suite_name("LIBERO-Spatial"), suite_name("libero_10_no_noops"), suite_name("kitchen")
    ('libero_spatial', 'libero_10', 'kitchen')
    """
    match = _ANY_SPELLING.search(name.lower())
    return f"libero_{match[1].replace('long', '10')}" if match else name
