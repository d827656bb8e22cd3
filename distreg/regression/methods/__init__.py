"""The four methods. Outside this folder, nothing depends on which is in use."""

from distreg.regression.methods.average import Average
from distreg.regression.methods.centre import EveryCentre, OneCentre
from distreg.regression.methods.pooled import Method
from distreg.regression.settings import Settings

METHODS = {method.name: method for method in (Method, OneCentre, EveryCentre, Average)}


def method_of(settings: Settings) -> Method:
    return METHODS[settings.method](settings)
