"""The usual thresholds, as in AlexeyAB's `detector test`."""

THRESHOLD = 0.25
NMS = 0.45
TILE_OVERLAP = 0.25
RECONNECT_SECONDS = 60.0
LOOPBACK = "127.0.0.1"
