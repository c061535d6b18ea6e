import torch
from torch import nn

from pacsmooth.nets.onnx.conversion import to_onnx
from pacsmooth.nets.onnx.network import OnnxNetwork
from pacsmooth.nets.purity.pure import PureNetwork


class WritesThroughAView(nn.Linear):
    """torch's older ONNX exporter misses the write, so this network needs the newer one."""

    def forward(self, images):
        logits = super().forward(images.flatten(1)).clone()
        logits.view(-1).neg_()
        return logits


def test_a_draw_converts_with_the_newer_exporter_as_a_prior_does():
    torch.manual_seed(0)
    weight, images = torch.randn(3, 4), torch.rand(8, 1, 2, 2)
    prior = nn.Sequential(WritesThroughAView(4, 3)).eval()
    # `pacsmooth export --network draw` makes its network in this way.
    draw = PureNetwork(PureNetwork(prior).copy_with({"0.weight": weight}))
    logits = OnnxNetwork(to_onnx(draw, images, {}))(images)
    torch.testing.assert_close(logits, -(images.flatten(1) @ weight.T + prior[0].bias))
