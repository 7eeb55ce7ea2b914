"""The learning rate and L2 study for `faces-classic`, validated on unseen people.

python examples/faces_study.py CK+48
"""

import sys

import jaxdigits as jd

if len(sys.argv) != 2:
    sys.exit(__doc__)
data = jd.load_data(sys.argv[1])
result = jd.sweep(
    jd.get_recipe("faces-classic"), data, seeds=2, learning_rates=[0.003, 0.01, 0.03], l2=[0, 0.001, 0.01]
)
print(result)
print(f"OK: the best setting, as an ensemble, has {jd.evaluate(result.best, data)}")
