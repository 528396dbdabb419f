"""The demo: a small policy of OpenVLA's architecture, its guard, and episodes that always run live."""
