"""Run by the peer's own Python: prints the seconds that svv takes to grow trees with these numbers of tips."""

import json
import sys
import time

import numpy as np
import pyvista
from svv.domain.domain import Domain
from svv.tree.tree import Tree


def grow(domain: Domain, tips: int) -> float:
    began = time.perf_counter()
    tree = Tree()
    tree.set_domain(domain)
    tree.set_root()
    tree.n_add(tips - 1)
    return time.perf_counter() - began


np.random.seed(0)
cube = Domain(pyvista.Cube())
cube.create()
cube.solve()
cube.build()
grow(cube, 5)
print(json.dumps([grow(cube, int(tips)) for tips in sys.argv[1:]]))
