"""python peer_mixedlm.py TABLE.csv FORMULA: the same as peer_lme4.R, for statsmodels and one term."""
import re
import sys
import time

import pandas as pd
from statsmodels.formula.api import mixedlm

table = pd.read_csv(sys.argv[1])
fixed, varying, group = re.fullmatch(r"([^(]+) \+ \((.+) \| (\w+)\)", sys.argv[2]).groups()
times = []
while sum(times) < 2:
    started = time.perf_counter()
    mixedlm(fixed, table, groups=group, re_formula=varying).fit().bse_fe
    times.append(time.perf_counter() - started)
print(min(times))
