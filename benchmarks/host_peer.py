"""RecurrentPPO with its own defaults, but our number of environments and our widths."""

import json
import os
import sys
import time

import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

if __name__ == "__main__":
    torch.set_num_threads(int(sys.argv[2]))
    env = make_vec_env("CartPole-v1", 16, seed=0)
    network = {"lstm_hidden_size": 64, "net_arch": [64], "shared_lstm": True}
    network["enable_critic_lstm"] = False
    agent = RecurrentPPO("MlpLstmPolicy", env, policy_kwargs=network, seed=0, device="cpu")
    agent.learn(int(sys.argv[1]))
    seconds = time.time() - float(os.environ["STARTED_AT"])
    print(json.dumps({"seconds": seconds, "score": float(evaluate_policy(agent, env, 32)[0])}))
