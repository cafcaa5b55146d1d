"""A source may be indented, continued and commented in any way that Python allows."""

import __future__

import numpy as np
import pytest

import normfuse as nf

HEAD = "def f(x: Tensor[N, D]):"
FORMS = {
    "form feeds": f"\f{HEAD}\n\f    y = 2 * x\n    return y\n\f\n",
    "carriage returns": f"{HEAD}\r    y = 2 * x\r    return y\r",
    "backslashes": f"{HEAD}\r\n    y = x \\\r\n+ 1\r\n    return \\\r\n  y",
    "a backslash first": f"{HEAD}\n    \\\n  y = x + 1\n    return y\n",
    "a backslash before a blank line": f"{HEAD}\n    y = x + 1 \\\n\n    return y\n",
    "a split head": "def \\\n f \\\n (\n# c\n x # d\n : Tensor [ N ,\nD , ] , ) \\\n : return -x",
    "semicolons": f"{HEAD} y = x + 1; z = y * y; return z;",
    "comments": f"#!x\n{HEAD} # é\n# low\n"
    "      # deep\u2028 x\n  y = -x # \\\n\t\n  return y\n   # end",
    "tabs": f"{HEAD}\n \tif True:\n \t   y = -x\n \treturn y\n  ",
    "suites on one line": f"{HEAD}\n if False: return x\n elif True: y = -x; return y\n else: pass",
    "other letters": "def f(x: Tensor[Ñ, 数]):\n größe = x * x.shape[1]\n return größe",
    "numbers": f"{HEAD} return x * 1_0 + 0x10 + 0o7 + 0b1 + .5 + 5. + 1E1 + 1_0.0_0e-0_1 + 00",
    "strings": f"{HEAD}\n r'''a\\'''b\n'''\n ('x'\n\"y\")\n u'a\\\nb'\n ...\n return -x",
    "targets": f"{HEAD}\n (y) = z = -x\n [a, b] = y, z\n c: Tensor[N, D] = a * b\n return (c)",
    "markers": "def f(x: 'Tensor[N, D]', /, *, a: float = 2) -> Tensor[N, D]: return a * x . T .T",
}


@pytest.mark.parametrize("form", FORMS)
def test_it_means_what_it_does_in_python(form):
    x, scope = np.arange(8.0).reshape(2, 4), {}
    exec(compile(FORMS[form], form, "exec", __future__.annotations.compiler_flag), scope)
    np.testing.assert_array_equal(nf.parse(FORMS[form]).f(x), scope["f"](x))
