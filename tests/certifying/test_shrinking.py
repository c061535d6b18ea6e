"""Shrinking after the noise leaves the law of the votes as it is, on a linear model with a closed form."""

import numpy as np
import onnxruntime
import pytest
import torch
from scipy.stats import binomtest, norm
from torch import nn

from pacsmooth.certifying.voting.engines import ONNX_RUNTIME, TORCH
from pacsmooth.certifying.voting.voter import Ballot, Voter
from pacsmooth.data.dataset import Preprocessing
from pacsmooth.nets.architectures import block_and_network_shape
from pacsmooth.nets.attack import attack_through_shrinking
from pacsmooth.nets.composed import ComposedNetwork, Shrinking
from pacsmooth.nets.devices import CPU
from pacsmooth.nets.onnx.conversion import to_onnx
from pacsmooth.nets.onnx.voting_graph import VotingSpec, add_voting, network_on_whole_images
from pacsmooth.nets.posterior import Posterior
from pacsmooth.nets.purity.pure import PureNetwork
from pacsmooth.runtime.checkpoint import Checkpoint
from pacsmooth.runtime.streams import Stream
from pacsmooth.settings.sections import Prior, Training
from pacsmooth.settings.stages import AuditSettings
from pacsmooth.training.learners import PriorLearner
from pacsmooth.training.losses import cross_entropy
from pacsmooth.training.trainer import Trainer

# The blocks do not divide the sides, so a row and two columns are dropped.
SHAPE, BLOCK, SIGMA, VOTES = (2, 13, 11), 3, 0.5, 20_001
IMAGE = np.random.default_rng(0).integers(60, 200, size=(1, *SHAPE), dtype=np.uint8)
WEIGHTS = np.random.default_rng(1).normal(size=(2, 4, 3))
# The network as a linear function of the whole image's pixels, written out with no pooling.
ON_PIXELS = np.pad(np.kron(WEIGHTS, np.ones((BLOCK, BLOCK))) / BLOCK**2, ((0, 0), (0, 1), (0, 2)))
DISTANCE = 0.4
CHANCE = norm.cdf(DISTANCE / SIGMA)


@pytest.fixture
def network():
    """Return a network that answers class 1 for IMAGE, which lies DISTANCE from its boundary."""
    linear = nn.Linear(WEIGHTS.size, 2)
    with torch.no_grad():
        linear.weight.copy_(torch.tensor(np.stack([0 * WEIGHTS.ravel(), WEIGHTS.ravel()])))
        offset = DISTANCE * np.linalg.norm(ON_PIXELS) - (ON_PIXELS * IMAGE / 255).sum()
        linear.bias.copy_(torch.tensor([0, offset]))
    return ComposedNetwork(nn.Sequential(nn.Flatten(), linear), [Shrinking(SHAPE, BLOCK)]).eval()


def assert_has_the_closed_forms_chance(right_votes):
    assert binomtest(int(right_votes), VOTES, CHANCE).pvalue > 0.001


@pytest.mark.parametrize(("engine", "is_drawn"), [(TORCH, False), (ONNX_RUNTIME, False), (TORCH, True)])
def test_the_votes_of_trials_and_predictions(network, engine, is_drawn):
    voter = Voter(Posterior(network, 1e-8) if is_drawn else network, IMAGE, SIGMA, CPU, engine=engine)
    voter.open([Ballot(0, Stream(("weights",)), Stream(("noise",)))])
    assert voter.engine.name == engine
    assert_has_the_closed_forms_chance(voter.count(np.array([0]), VOTES)[0, 1])


def test_the_votes_of_the_shipped_file_and_of_its_network_on_whole_noisy_images(network):
    voting = VotingSpec(SIGMA, VOTES, ["no", "yes"], Preprocessing(*SHAPE, resize=False), BLOCK)
    file = add_voting(to_onnx(PureNetwork(network), torch.rand(8, *WEIGHTS.shape), {}), voting)
    random = np.random.default_rng(2)
    noise = random.standard_normal((1, VOTES, *WEIGHTS.shape), np.float32)
    session = onnxruntime.InferenceSession(file.SerializeToString())
    assert_has_the_closed_forms_chance(session.run(["counts"], {"image": IMAGE, "noise": noise})[0][0, 1])

    noisy = np.float32(IMAGE / 255 + random.normal(0, SIGMA, (VOTES, *SHAPE)))
    whole = onnxruntime.InferenceSession(network_on_whole_images(file, "file").SerializeToString())
    logits = whole.run(None, {"whole": noisy})[0]
    assert_has_the_closed_forms_chance(logits.argmax(1).sum())
    assert np.allclose(logits, network(torch.tensor(noisy)).detach(), atol=1e-4)


def test_training_meets_the_same_noise(network):
    train = Training(sigma=SIGMA, radius=0, noise_draws=VOTES // 3, batch_size=3)
    descent = Prior(epochs=1, learning_rate=1e-12)
    images, labels = torch.tensor(IMAGE).expand(3, -1, -1, -1), torch.ones(3, dtype=torch.int64)
    trainer = Trainer(
        PriorLearner(network, descent, cross_entropy), images, labels, train, descent, Stream(())
    )
    ((_, _, error, _),) = trainer.run("", Checkpoint())
    assert_has_the_closed_forms_chance(round((1 - error) * VOTES))


def test_the_attack_moves_the_whole_image_by_the_radius_straight_to_the_boundary(network):
    settings = AuditSettings(
        subset="holdout", sigma=SIGMA, radii=(0,), steps=3, examples=1, weight_draws=1, noise_draws=8, votes=1
    )
    image, source = torch.tensor(IMAGE / 255).float(), torch.Generator().manual_seed(0)
    attacked = attack_through_shrinking(network, image, torch.tensor([1]), settings, 0.3, source)
    assert np.allclose((attacked - image)[0], -0.3 * ON_PIXELS / np.linalg.norm(ON_PIXELS), atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "input_size", "expected"),
    [
        ((3, 128, 128), None, (1, (3, 224, 224))),
        ((3, 128, 128), 64, (2, (3, 64, 64))),
        ((1, 28, 28), 64, (1, (3, 64, 64))),
        ((3, 200, 300), 64, (3, (3, 64, 97))),
        ((3, 100, 150), "auto", (3, (3, 33, 50))),
        ((3, 63, 63), "auto", (1, (3, 224, 224))),
    ],
)
def test_the_blocks_and_the_networks_shape_follow_from_the_input_size(shape, input_size, expected):
    assert block_and_network_shape(shape, (3, 224, 224), input_size) == expected
