"""Scans, sorts, scatters and suppression. Each file has a family's stages and their shaders."""

from tapeflow.core.discovery import import_modules_of

import_modules_of(__name__)
