"""Telling a monitoring system how a command went.

metrics  Prometheus gauges, and the file for node_exporter
sending  a dead man's switch, and a Pushgateway
runs     what `backup`, `verify` and `drill` report
watcher  what `watch` reports and serves
"""
