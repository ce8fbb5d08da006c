"""Real returns, calibration, figures and reports."""
