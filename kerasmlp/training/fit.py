"""`fit`: `Model.fit`, with each epoch as one compiled call."""

from collections.abc import Sequence
from typing import Any

import keras

from kerasmlp.console import note
from kerasmlp.training import inputs
from kerasmlp.training.batches import Batches
from kerasmlp.training.callbacks import acts_on_each_batch
from kerasmlp.training.epochs import EpochRunner


def fit(
    model: keras.Model,
    x: Any = None,
    y: Any = None,
    batch_size: int | None = None,
    epochs: int = 1,
    verbose: int | str = "auto",
    callbacks: Sequence[keras.callbacks.Callback] | None = None,
    validation_split: float = 0.0,
    validation_data: Any = None,
    shuffle: bool = True,
    class_weight: dict[int, float] | None = None,
    sample_weight: Any = None,
    initial_epoch: int = 0,
    steps_per_epoch: int | None = None,
    validation_steps: int | None = None,
    validation_batch_size: int | None = None,
    validation_freq: int | list[int] = 1,
    *,
    initial_step: int = 0,
) -> keras.callbacks.History:
    """Train a compiled Keras model as `Model.fit` does, but faster.

    The model's own `train_step` runs in a loop on the device, so Python is not visited for every batch. What that loop
    cannot honour, such as a callback that acts on each batch, goes to `Model.fit`, with one line that says so.

    Args:
        model: A compiled Keras model. To distribute it, build and compile it in a strategy's scope.
        x: Arrays or frames, a `tf.data.Dataset`, a `keras.utils.PyDataset`, or `Batches`. This and all the arguments
            up to `validation_freq` mean what they do for `Model.fit`.
        initial_step: Go on from this step of the first epoch, with the metrics as they stand. It is for resuming.

    Returns:
        The `History`, which is `model.history` too.

    Example:
        >>> model = kerasmlp.build_mlp((28, 28), 10)
        >>> model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
        >>> history = kerasmlp.fit(model, x_train / 255, y_train, batch_size=128, epochs=5, validation_split=0.1)
    """
    if not model.compiled:
        raise ValueError("You must call `compile()` before calling `fit()`.")
    arguments = inputs.DataArguments(
        x=x,
        y=y,
        sample_weight=sample_weight,
        class_weight=class_weight,
        batch_size=batch_size,
        shuffle=shuffle,
        steps_per_epoch=steps_per_epoch,
        validation_split=validation_split,
        validation_data=validation_data,
        validation_steps=validation_steps,
        validation_batch_size=validation_batch_size,
    )
    step_by_step = [callback for callback in keras.tree.flatten(callbacks or []) if acts_on_each_batch(callback)]
    try:
        if not isinstance(x, Batches):
            _require_an_ordinary_fit(model, step_by_step)
        training_batches, validation_batches = inputs.to_batches(arguments, model.distribute_strategy)
    except inputs.Unsupported as reason:
        note(f"Training with Model.fit, since {reason}.")
        return model.fit(
            **vars(arguments),
            epochs=epochs,
            verbose=verbose,
            callbacks=callbacks,
            initial_epoch=initial_epoch,
            validation_freq=validation_freq,
        )

    training = EpochRunner(model, training_batches, True, epochs, bool(step_by_step))
    validation = validation_batches and EpochRunner(model, validation_batches, False, epochs)
    hooks = keras.callbacks.CallbackList(
        callbacks,
        add_history=True,
        add_progbar=verbose != 0,
        model=model,
        verbose=verbose,
        epochs=epochs,
        steps=training_batches.steps_per_epoch,
    )
    model.stop_training = False
    hooks.on_train_begin()
    logs = None
    # `keras.callbacks.BackupAndRestore` leaves the epoch that it has restored here.
    for epoch in range(model._initial_epoch or initial_epoch, epochs):
        if not initial_step:
            model.reset_metrics()
        hooks.on_epoch_begin(epoch)
        logs = training.run(epoch, hooks, initial_step)
        initial_step = 0
        if validation and _is_due(epoch, validation_freq):
            model.reset_metrics()
            hooks.on_test_begin()
            validation_logs = validation.run(epoch, hooks)
            hooks.on_test_end(validation_logs)
            logs |= {f"val_{name}": value for name, value in validation_logs.items()}
        hooks.on_epoch_end(epoch, logs)
        if model.stop_training:
            break
    if isinstance(model.optimizer, keras.Optimizer) and epochs > 0:
        # An optimizer that keeps a moving average of the weights hands it to the model here.
        model.optimizer.finalize_variable_values(model.trainable_weights)
    hooks.on_train_end(logs)
    return model.history


def _require_an_ordinary_fit(model: keras.Model, step_by_step: Sequence[keras.callbacks.Callback]) -> None:
    if step_by_step:
        raise inputs.Unsupported(f"the callback {type(step_by_step[0]).__name__} acts on each batch")
    if model.run_eagerly:
        raise inputs.Unsupported("the model was compiled with run_eagerly")
    # On several replicas the loop returns the model's metrics, and a step of one's own may return other logs.
    methods = ["fit", "make_train_function"]
    if model.distribute_strategy.num_replicas_in_sync > 1:
        methods += ["train_step", "test_step"]
    for method in methods:
        if getattr(type(model), method) is not getattr(keras.Model, method):
            raise inputs.Unsupported(f"the model has its own {method}")


def _is_due(epoch: int, validation_freq: int | list[int]) -> bool:
    return (epoch + 1) % validation_freq == 0 if isinstance(validation_freq, int) else epoch + 1 in validation_freq
