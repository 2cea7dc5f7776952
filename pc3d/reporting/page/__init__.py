"""The HTML report: one file that opens without a network.

`segmentation`, `evaluation` and `comparison` each read a folder of results into a `ReportPage`.
`document` writes that page as HTML, with its data and the scripts that draw the map and the table.
"""
