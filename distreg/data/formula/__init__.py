"""Formulas such as `cost ~ arm * sex + bs(age, df=4) | clinic`, as a step from `Rows` to `Rows`.

`parsing` splits the text into terms, `learning` agrees on all that depends on the rows, `coding`
chooses each term's columns, and `expansion` has formulaic compute them. No text of a formula is
run as code: `expressions` has the allow-list, and `materializer` passes only generated names on.
"""

from distreg.data.formula.expansion import Expansion
from distreg.data.formula.parsing import Formula

__all__ = ["Expansion", "Formula"]
