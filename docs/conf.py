"""The manual's settings for Sphinx."""

import hornbeam

project, release = "hornbeam", hornbeam.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_title, html_show_copyright = "furo", "hornbeam", False

myst_enable_extensions = ["colon_fence"]
myst_heading_anchors = 3

default_role = "code"
autodoc_default_options = {"members": True}
autodoc_member_order = "groupwise"
autodoc_typehints = "none"  # the docstrings give the types, in words
napoleon_google_docstring = napoleon_use_rtype = False
napoleon_use_ivar = True
python_maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"


def _skip_scikit_learn(app, what, name, member, skip, options):
    """What the estimators inherit from scikit-learn is in its manual."""
    return True if (getattr(member, "__module__", None) or "").startswith("sklearn.") else None


def setup(app):
    app.connect("autodoc-skip-member", _skip_scikit_learn)
