"""Query engines. Only these modules import a driver."""
