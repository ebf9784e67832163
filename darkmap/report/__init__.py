"""The toolkit for HTML pages (templates, annotated images, plots, tables), and a result's report.

This package only presents. Every metric comes from `scoring` and `analysis`.
"""
