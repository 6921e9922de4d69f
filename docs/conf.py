from importlib.metadata import version as installed_version

project = "Flask-Jerb"
copyright = "Flask-Jerb contributors"
version = release = installed_version("Flask-Jerb")

extensions = ["myst_parser", "pallets_sphinx_themes"]
exclude_patterns = ["_build"]
myst_heading_anchors = 3

html_theme = "flask"
html_title = f"Flask-Jerb {version}"
html_show_sourcelink = False
html_sidebars = {
    "index": ["localtoc.html", "searchbox.html"],
    "**": ["localtoc.html", "relations.html", "searchbox.html"],
}
