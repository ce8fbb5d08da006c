"""Studies. Each is a module named after it, with a function `run(request, folder)`.

One that reproduces the paper at a smaller size has `PAPER`, the changes that give the paper's.
"""

STUDIES = {
    "exact": "Converged causal and non-causal models of the bear MDPs (figures 4, 9 and 10)",
    "off-policy": "Improving on a behavior from its experience alone (figure 7)",
    "search": "Expectimax and MCTS in learned models of AvoidFuzzyBear (figures 5a and 7)",
    "mini-pacman-search": "Search in models of one pretrained policy's data (figures 5b and 5c)",
    "backdoors": "Error, speed and variance of every backdoor (table 2)",
    "t-maze": "The food that models imagine in a 3D maze (figures 6 and 11 to 14)",
    "options": "Planning, learning and the Dyna agent with options, in four rooms and landmarks",
    "predictive-state": "Predictive state, and the bias of predictions counted from a policy",
    "internal-rewards": "The best internal reward in foraging, fish-or-bait and the wumpus world",
    "exploration": "Deep sea: the Dyna agent with and without a bonus, and tabular explorers",
    "calibration": "Predicted against real value, over random MDPs and behaviors from bad to good",
    "online": "The default agent against its ablations, on MiniPacman and MinAtar",
    "suite": "The default agent on other people's tasks: memory, sparse rewards and pictures",
    "coverage": "Whether improve's intervals hold the truth, and its policies do no harm",
    "logs": "improve on logs of public MDPs, of CartPole and of a lasting hidden cause",
    "decisions": "Whether budgets are kept, rules keep the gain, and compare's intervals hold",
}
ON_LOGS = ("coverage", "logs", "decisions")
WITHOUT_AGENTS = ("exact", "predictive-state", "internal-rewards")
OWN_DISCOUNT = (
    "logs",
    "decisions",
    "backdoors",
    "options",
    "predictive-state",
    "internal-rewards",
    "exploration",
)
OF_THE_PAPER = ("exact", "off-policy", "search", "mini-pacman-search", "backdoors", "t-maze")
