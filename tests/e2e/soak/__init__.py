"""Runs `inferometer serve` under every kind of load at once, and checks its books afterwards."""
