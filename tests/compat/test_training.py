def test_a_theano_layer_trains_in_the_trainer_and_resumes_exactly(python):
    script = """
        import numpy as np, framework.compat, theano, theano.tensor as T
        from theano.sandbox.rng_mrg import MRG_RandomStreams
        from framework import Dataset, Layer, Sequential, Trainer
        from framework.costs import mse
        from framework.optimizers import Adam

        class Noisy(Layer):
            def __init__(self):
                self.W = theano.shared(np.zeros((4, 1), "float32"))
                self.params = [self.W]
                self.streams = MRG_RandomStreams(5)

            def forward(self, x):
                if self.training:
                    mask = self.streams.binomial(x.shape, p=0.9, dtype=x.dtype)
                    self.stats["kept"] = mask.mean()
                    x = x * mask / 0.9
                return T.nnet.relu(T.dot(x, self.W), 0.5)

        x = np.random.default_rng(0).random((32, 4), "float32")
        data = Dataset(x, x.sum(axis=1))

        def train(steps, folder):
            model = Sequential([Noisy()])
            options = dict(cost=mse, optimizer=Adam(0.1), batch_size=8, max_steps=steps, progress=False)
            history = Trainer(model, data, checkpoint=folder, **options).run()
            return model.params[0].get_value(), history

        whole, history = train(40, None)
        kept = next(history[key] for key in history if key.endswith("kept"))
        assert history["train_cost"][-1] < 0.2 * history["train_cost"][0] and len(set(kept)) > 2
        part, _ = train(6, "run")
        resumed, _ = train(40, "run")
        assert (resumed == whole).all() and (part != whole).all()
    """
    python("-c", script)
