"""The console's screens, and the forms on them."""

from pillgate.web.screens import account, operating, recipes, rejects, reports, teaching, trends, tuning

ENDPOINTS = [
    endpoint
    for module in (account, operating, trends, rejects, tuning, teaching, recipes, reports)
    for endpoint in module.ENDPOINTS
]
