"""Average effects of one column: contrasts, slopes and ratios, in the units of the response."""
