"""Tells PyInstaller what it cannot learn from import statements."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[2]

# Submodules load by name, on first use.
hiddenimports = [
    ".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in _PACKAGE.rglob("*.py")
    if not {"cli", "freezing", "startup", "__main__.py"} & set(path.relative_to(_PACKAGE).parts)
]
# The cache's keys hold a digest of the sources.
module_collection_mode = "pyz+py"
