"""Studies. Each is a module named after it, with a function `run(request, folder)`."""

STUDIES = {
    "exact": "Converged causal and non-causal models of the bear MDPs (figures 4, 9 and 10)",
    "off-policy": "Improving on a behavior from its experience alone (figure 7)",
    "calibration": "Predicted against real value, over random MDPs and behaviors from bad to good",
    "online": "The default agent against its ablations, on MiniPacman and MinAtar",
    "coverage": "Whether improve's intervals hold the truth, and its policies do no harm",
    "logs": "improve on logs of public MDPs, of CartPole and of a lasting hidden cause",
}
ON_LOGS = ("coverage", "logs")
