"""The sections of nat-analyze's config. Defaults and meanings are in conf/analyze.yaml."""

from dataclasses import dataclass

from nat_lightning.errors import UserError, require_choice, require_number, require_whole_number


@dataclass
class ImportanceSettings:
    sentences: int
    normalise: bool

    def __post_init__(self) -> None:
        require_whole_number("importance.sentences", self.sentences, least=0)


@dataclass
class PruningSettings:
    method: str | None
    attention: list[str]
    share: float
    split: str
    random_orders: int
    step: float
    penalties: list[float]
    updates: int
    rate_factor: float
    gate_lr: float

    def __post_init__(self) -> None:
        require_choice("pruning.method", self.method or "gradient", ("gradient", "l0"))
        require_choice("pruning.split", self.split, ("valid", "test"))
        for name in ("attention", "penalties"):
            if not getattr(self, name):
                raise UserError(f"pruning.{name} is an empty list.")
        for kind in self.attention:
            require_choice("pruning.attention", kind, ("encoder", "decoder", "cross"))
        for penalty in self.penalties:
            require_number("pruning.penalties", penalty, 0, 1000)
        require_number("pruning.share", self.share, 0.01, 1)
        require_number("pruning.step", self.step, 0.01, 1)
        require_number("pruning.rate_factor", self.rate_factor, 0, 10)
        require_number("pruning.gate_lr", self.gate_lr, 0, 10)
        require_whole_number("pruning.random_orders", self.random_orders, least=0, most=100)
        require_whole_number("pruning.updates", self.updates)

    @property
    def kinds(self) -> tuple[str, ...]:
        """CMLMC's second self-attention is the decoder's too."""
        return (*self.attention, *["causal"] * ("decoder" in self.attention))

    def random_seeds(self, seed: int) -> range:
        return range(seed * self.random_orders, (seed + 1) * self.random_orders)
