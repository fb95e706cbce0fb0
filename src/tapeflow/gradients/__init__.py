"""One gradient rule per kernel, written with ops."""

from tapeflow.core.discovery import import_modules_of
from tapeflow.core.gradient_registry import rules, stock_rules

import_modules_of(__name__)
stock_rules.update(rules.entries)
