"""Frozen, self-checking settings: one class per component, and the experiment that joins them.

The defaults here suit state indices and vectors; `presets` holds the changes for grids.
"""

import itertools
import math
import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from dyna_cpm.core.errors import suggest
from dyna_cpm.core.importing import NAME_IN_MODULE

Fraction = Annotated[float, Field(ge=0, le=1)]
Weight = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1, le=2_000_000_000)]
Width = Annotated[int, Field(ge=2, le=8192)]
Seed = Annotated[int, Field(ge=0, le=2_000_000_000)]
MAX_AGENTS = 4096
Seeds = Annotated[int, Field(ge=1, le=MAX_AGENTS)]
Values = Annotated[list[int | float], Field(min_length=1)]
RuleCount = Annotated[int, Field(ge=1, le=64)]
Preset = Literal["default", "h1", "one-step", "no-simulation"]
Planner = Literal["expectimax", "mcts"]
Bonus = Literal["recency", "inverse-count", "inverse-root", "variance"]
SearchDepth = Annotated[int, Field(ge=1, le=10_000)]
Simulations = Annotated[int, Field(ge=1, le=10_000_000)]
BACKDOORS = (
    "intended-action",
    "probabilities",
    "clustered-probabilities",
    "clustered-observations",
    "bottleneck",
    "agent-state",
    "observation",
)


def _check_backdoor(kind: str) -> str:
    names = [name.strip() for name in kind.split("+")]
    for name in names:
        if name == "none" and len(names) > 1:
            raise ValueError("'none' combines with nothing. Leave it out")
        if name not in (*BACKDOORS, "none") and not re.fullmatch(NAME_IN_MODULE, name):
            hint = suggest(name, [*BACKDOORS, "none"])
            raise ValueError(f"'{name}' is neither a backdoor nor a module:Class. {hint}")
    return "+".join(names)


BackdoorKind = Annotated[str, AfterValidator(_check_backdoor)]


def names_class(backdoor: str) -> bool:
    """Whether making it takes the user's code, which a stored run must never set going."""
    return ":" in backdoor


class Settings(BaseModel):
    """Refuses unknown keys, wrong types and non-finite numbers."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


class NetworkSettings(Settings):
    width: Width = 128
    model_width: Width = 128
    channels: Width = 16
    view_radius: Annotated[int, Field(ge=0, le=64)] = 0
    memory: bool = True
    clock: bool = False
    history: Annotated[int, Field(ge=0, le=1024)] = 0
    large_pictures: bool = False
    codes: bool = False
    novelty: bool = False
    predicts_state: bool = False
    standardises_state: bool = False
    relative_values: bool = False
    components: Annotated[int, Field(ge=1, le=1024)] = 10


class FrameSettings(Settings):
    steps: Annotated[int, Field(ge=0, le=64)] = 0
    """Of ConvDRAW; 0 for no frame model."""
    channels: Width = 24
    latents: Annotated[int, Field(ge=1, le=256)] = 2
    points: Count = 2
    tolerance: Annotated[float, Field(gt=0)] = 2e-3


class ActingSettings(Settings):
    environments: Count = 50
    steps_per_update: Count = 2
    epsilon_start: Fraction = 1.0
    epsilon_end: Fraction = 0.1
    epsilon_decay: Annotated[float, Field(gt=0, le=1)] = 0.3
    hold: Annotated[int, Field(ge=1, le=10_000)] = 1
    settling: Annotated[float, Field(ge=0, lt=1)] = 0.0
    bonus_weight: Weight = 0.3
    threads: bool = True

    @property
    def steps_per_round(self) -> int:
        return self.environments * self.steps_per_update


class ReplaySettings(Settings):
    capacity: Count = 100_000
    windows: Count = 32
    window_length: Count = 8


class SimulationSettings(Settings):
    depth: Annotated[int, Field(ge=0, le=100)] = 3
    overshoot: Annotated[int, Field(ge=0, le=100)] = 0
    hand_back: bool = True
    margin: Weight = 0.25
    expectations: bool = True
    follow_intent: bool = True
    revival: Weight = 0.1
    root_actions: Annotated[int, Field(ge=2)] = 8

    @property
    def model_depth(self) -> int:
        """How far along real trajectories the model is trained; 0 when there is no model."""
        return self.depth and max(self.depth, self.overshoot)


class LossSettings(Settings):
    real: Weight = 1.0
    simulated: Weight = 1.0
    value: Weight = 1.0
    policy: Weight = 0.2
    reward: Weight = 1.0
    end: Weight = 1.0
    backdoor: Weight = 0.2
    bootstrap: Weight = 1.0
    state: Weight = 1.0
    imitation: Weight = 0.0
    novelty: Weight = 0.0
    inertia: Weight = 0.0
    layer: Weight = 0.2
    frame: Weight = 100.0
    depth_decay: Fraction = 1.0
    entropy_start: Weight = 0.5
    entropy_end: Annotated[float, Field(ge=0)] = 0.005
    trace_decay: Fraction = 0.9


class OptimizerSettings(Settings):
    learning_rate: Annotated[float, Field(gt=0)] = 3e-3
    agent_speed: Weight = 1.0
    warmup: Count = 20
    weight_decay: Weight = 0.0
    max_gradient_norm: Annotated[float, Field(gt=0)] = 5.0


class SweepSettings(Settings):
    """Values to try, by setting. Every combination trains on the same seeds."""

    loss: dict[str, Values] = {}
    optimizer: dict[str, Values] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in ("real", "imitation"):
            if 0 in self.loss.get(key, []):
                raise ValueError(f"loss.{key} 0 is another program, and needs a run of its own")
        for kind, table in [(LossSettings, self.loss), (OptimizerSettings, self.optimizer)]:
            for key, value in ((key, x) for key, values in table.items() for x in values):
                try:
                    kind.model_validate({key: value})
                except ValidationError as error:
                    cause = error.errors()[0]["msg"] if key in kind.model_fields else "unknown"
                    raise ValueError(f"{key}={value}: {cause}") from None
        return self


class Experiment(Settings):
    """Everything that decides a run's numbers."""

    env: str
    steps: Count = 500_000
    seed: Seed = 0
    seeds: Seeds = 1
    discount: Fraction = 0.99
    behavior: str | None = None
    epsilon: Fraction | None = None
    preset: Preset = "default"
    backdoor: BackdoorKind = "intended-action"
    encoder: Annotated[str, Field(pattern=f"^{NAME_IN_MODULE}$")] | None = None
    init: str | None = None
    evaluate_every: Count | None = None
    options: bool = False
    bonus: Bonus | None = None
    planner: Planner | None = None
    depth: SearchDepth | None = None
    simulations: Simulations | None = None
    network: NetworkSettings = NetworkSettings()
    frames: FrameSettings = FrameSettings()
    acting: ActingSettings = ActingSettings()
    replay: ReplaySettings = ReplaySettings()
    simulation: SimulationSettings = SimulationSettings()
    loss: LossSettings = LossSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    sweep: SweepSettings = SweepSettings()

    @property
    def variants(self) -> list[tuple[str, Self]]:
        """The name and the experiment of each combination in the sweep; without one, itself."""
        axes = [
            [(section, key, value) for value in values]
            for section, table in self.sweep
            for key, values in table.items()
        ]
        variants = []
        for choice in itertools.product(*axes):
            settings = self.model_dump(exclude={"sweep"})
            for section, key, value in choice:
                settings[section][key] = value
            name = " ".join(f"{section}.{key}={value}" for section, key, value in choice)
            variants.append((name, self.model_validate(settings)))
        return variants

    @property
    def is_on_policy(self) -> bool:
        """Whether the agent learns from real returns of its own policy."""
        is_own = self.behavior is None and self.bonus is None and self.planner is None
        return is_own and self.loss.real > 0

    @property
    def has_plain_backdoor(self) -> bool:
        return self.backdoor in ("intended-action", "none")

    @property
    def settling(self) -> float:
        return self.acting.settling if self.is_on_policy else 0.0

    @property
    def hold(self) -> int:
        """Another backdoor may not block the path from a held draw to the action."""
        return self.acting.hold if self.is_on_policy and self.has_plain_backdoor else 1

    @property
    def needs_whole_pictures(self) -> bool:
        """Whether something other than the default encoder may look at them."""
        return bool(self.encoder or self.frames.steps or not self.has_plain_backdoor)

    @property
    def agents(self) -> int:
        return self.seeds * math.prod(len(x) for _, table in self.sweep for x in table.values())

    @property
    def agent_names(self) -> list[str]:
        seeds = range(self.seed, self.seed + self.seeds)
        return [f"{name} seed {seed}".strip() for name, _ in self.variants for seed in seeds]

    @property
    def updates(self) -> int:
        """How many whole rounds of acting and learning fit in `steps`; at least one."""
        return max(1, self.steps // self.acting.steps_per_round)


class LogSettings(Settings):
    updates: Count = 400
    min_count: Weight = 5.0
    evidence: Weight = 0.5
    budget: dict[str, Fraction] = {}
    rules: RuleCount | None = None

    @property
    def is_constrained(self) -> bool:
        """Then a copy of the logger is not on offer, and the policy must rank every action."""
        return bool(self.budget or self.rules)


class LogExperiment(Experiment):
    """Learning from a log: `env` is its path, and each of the `seeds` agents holds one fold out."""

    log: LogSettings = LogSettings()

    @property
    def updates(self) -> int:
        return self.log.updates
