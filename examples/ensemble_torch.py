"""Train a small network on the 1996 election survey, with its weight in an ensemble."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

import dualflat as dfl

table = pd.read_csv(Path(__file__).with_name("anes96.csv"))
early, late = table[::2], table[1::2]
experts = {
    "party": "vote ~ PID",
    "ideology": "vote ~ selfLR",
    "age and income": "vote ~ age + income",
}
given = [
    dfl.GLM("bernoulli", formula=f).fit(early).predict_proba(late)[:, 1] for f in experts.values()
]
given, vote = torch.tensor(np.array(given).T).float(), torch.tensor(late["vote"].to_numpy()).float()
opinions = torch.tensor(late[["selfLR", "ClinLR", "DoleLR"]].to_numpy() - 4).float()

torch.manual_seed(0)
network = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
weights = torch.nn.Parameter(torch.full((4,), 0.25))
groups = [
    {"params": network.parameters()},
    {"params": [weights], "geometry": dfl.geometry.Simplex()},
]
optimiser = dfl.torch.MirrorDescent(groups, lr=0.03, momentum=0.9, adaptive=True)
path = []
for _ in range(300):
    optimiser.zero_grad()
    chance = torch.cat([given, network(opinions).sigmoid()], dim=1) @ weights
    torch.nn.functional.binary_cross_entropy(chance, vote).backward()
    optimiser.step()
    path.append(weights.tolist())

figure = Figure(figsize=(7, 3.6), layout="constrained")
axes = figure.add_subplot(xlabel="step", ylabel="weight", xlim=(0, 299), ylim=(0, 1))
axes.stackplot(range(300), np.transpose(path), labels=[*experts, "network"])
axes.legend(loc="upper left", bbox_to_anchor=(1, 1), reverse=True)
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "ensemble_torch.png", dpi=110)
