from nat_lightning.extend import MASK, CtcObjective, Term


class EntropyObjective(CtcObjective):
    def __call__(self, network, batch, step):
        with network.recording() as layers:
            losses = super().__call__(network, batch, step)
        _, tokens, states = layers[-1]  # the layer's number, the pass's input, the layer's output
        log_probs = (states[tokens == MASK] @ network.output_weight.T).log_softmax(-1)
        entropy = -(log_probs.exp() * log_probs).sum()
        return {**losses, "entropy": Term(entropy, len(log_probs), weight=0.01)}
