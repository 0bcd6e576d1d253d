"""The source encoder."""

from torch import Tensor, nn

from nat_lightning.layers.architecture import Architecture
from nat_lightning.layers.blocks import EncoderLayer, final_norm
from nat_lightning.layers.positions import Positions


class Encoder(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.positions = Positions(shape)
        self.layers = nn.ModuleList(EncoderLayer(shape, heads) for heads in shape.encoder_heads)
        self.norm = final_norm(shape)

    def forward(self, embedded: Tensor, present: Tensor) -> Tensor:
        states = self.positions(embedded)
        for layer in self.layers:
            states = layer(states, present[:, None, None])
        output: Tensor = self.norm(states)
        return output
