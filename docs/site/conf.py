"""Sphinx's settings. `make docs` lays this folder over a copy of the pages."""

project = "Headrace"
extensions = ["myst_parser", "sphinx.ext.autodoc", "breathe"]
# The index includes it.
exclude_patterns = ["README.md"]
myst_heading_anchors = 3
# Docstrings mark code as Markdown does.
default_role = "code"

autodoc_member_order = "bysource"
autodoc_default_options = {"members": True, "undoc-members": True}
python_maximum_signature_line_length = 90
cpp_maximum_signature_line_length = 90
breathe_projects = {"headrace": "doxygen/xml"}
breathe_default_project = "headrace"
breathe_default_members = ("members", "undoc-members")
breathe_show_include = False
# Each header opens the namespace again.
suppress_warnings = ["duplicate_declaration.cpp"]

html_theme = "furo"
html_title = "Headrace"
html_show_copyright = False
html_copy_source = False
