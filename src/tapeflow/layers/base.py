"""What every layer shares: a name, weights, and being callable on tensors or placeholders."""

import functools
import inspect
from collections.abc import Callable, Container, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, ClassVar, Protocol, SupportsIndex, TypeVar, Unpack, overload

from tapeflow.core.context import listeners, unobserved
from tapeflow.core.edits import Editable, following, is_built_in
from tapeflow.core.masks import live_masks, lost_masks, mask_of, operators_keep_masks
from tapeflow.core.names import snake_case
from tapeflow.core.tensor import Tensor, TensorLike, as_tensor
from tapeflow.core.variable import Variable, assign_together
from tapeflow.layers import added_losses, rules
from tapeflow.layers.arguments import recording
from tapeflow.layers.constraints import Constraint
from tapeflow.layers.holdings import held_by
from tapeflow.layers.initializers import Initializer
from tapeflow.layers.mask_passing import (
    ended_masks,
    follow_lost_masks,
    has_steps_of,
    input_masks,
    note_ended_mask,
    with_masks,
)
from tapeflow.layers.new_weights import Weight, initial_value
from tapeflow.layers.other_weights import OtherWeights, standing_in
from tapeflow.layers.output_shapes import layer_outputs, note_call
from tapeflow.layers.printing import one_line
from tapeflow.layers.regularizers import Regularizer
from tapeflow.layers.settings import RULE_NAMES, attributes_for
from tapeflow.layers.symbolic import (
    Call,
    OpenShape,
    SymbolicTensor,
    numbered_name,
    only_use,
    placeholders_in,
    shape_for_layers,
)
from tapeflow.layers.weight_order import destinations, remember_snapshot, trainable_first
from tapeflow.layers.weight_paths import named_weights
from tapeflow.ops.creation import clone
from tapeflow.pickles import versioned

# Whether the layer whose `call` is running is in training. The layers that it calls follow it.
# It is None outside any `call`.
_is_training: ContextVar[bool | None] = ContextVar("is_training", default=None)

Output_co = TypeVar("Output_co", covariant=True)
Placeholders = SymbolicTensor | Sequence[SymbolicTensor] | Mapping[str, SymbolicTensor]


class Computes(Protocol[Output_co]):
    """Tells type checkers that calling a layer gives what its `call` does."""

    @property
    def call(self) -> Callable[..., Output_co]: ...


class LayerOptions(rules.WeightRules, total=False):
    """The keyword arguments that all layers take. `Layer` explains them."""

    name: str | None
    trainable: bool
    input_shape: Sequence[int | None] | None
    activity_regularizer: str | Regularizer | None


class Layer(Editable):
    """A step of a model. Its weights are made on first use, to suit the input's shape.

    An initializer, a regularizer or a constraint is a function, or the name of one in
    `tf.initializers`, `tf.regularizers` or `tf.constraints` that needs no arguments.

    A subclass's `call` is given `training` and `mask` if it declares them. A mask is a bool tensor
    that is false at the steps to skip; for a list of inputs it is a list, or None if none has one.
    Operators and inner layers keep it. After other ops, `supports_masking` must say if it holds.
    Layers held in attributes are part of the layer, as are variables that `__init__` or `build` put
    there. A subclass that has such layers, or no `compute_output_shape`, is traced without values
    when it is connected to placeholders. A `call` that needs values or free sizes runs on zeros.

    Attributes may be edited at any time, and compiled code follows. An array or a tensor that is
    stored in a weight's attribute, as by `layer.kernel *= 0.5`, is assigned to the weight.

    Args:
        name: Must be unique within a model. Without one, it is the class's with a number, such as
            "dense_1".
        trainable: Whether training changes the layer's weights.
        input_shape: The input's shape without the batch. It lets the first layer of a `Sequential`
            do without an `Input`.
        activity_regularizer: A penalty on the output, which is divided by the batch's size and
            added to the loss.
        **weight_rules: `kernel_regularizer`, `bias_constraint` and the like, each about the weight
            of that name.
    """

    _takes_list: ClassVar[bool] = False
    _passes_mask: ClassVar[bool] = False
    _borrows_weights: ClassVar[bool] = False
    # Whether masks end at operators, and with no warning, as they did for the maker of the layer's
    # file. A pickle of version 1 or earlier has no value of its own.
    _has_makers_masks = True
    _unwatched = Editable._unwatched | {
        *("name", "built", "trainable", "_construction", "_uses", "_shapes", "_trials"),
        *("_own_weights", "_regularizers", "_constraints", "_rule_arguments"),
    }

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__init__ is not Layer.__init__ and not is_built_in(cls):
            cls.__init__ = recording(cls.__init__)  # type: ignore[method-assign]

    def __init__(
        self,
        *,
        name: str | None = None,
        trainable: bool = True,
        input_shape: Sequence[int | None] | None = None,
        activity_regularizer: str | Regularizer | None = None,
        **weight_rules: Unpack[rules.WeightRules],
    ) -> None:
        if not isinstance(name, str | None):
            raise TypeError(f"{type(self).__name__}: name must be a string, got {name!r}")
        self.name = name or numbered_name(snake_case(type(self).__name__))
        self.built = False
        self._trainable = bool(trainable)
        self._input_shape = input_shape
        self._own_weights: dict[str, Weight] = {}
        self._regularizers, self._constraints = rules.rules_by_weight(self.name, weight_rules)
        self._rule_arguments = [key for key, rule in weight_rules.items() if rule is not None]
        self._activity_regularizer = rules.find_regularizer(self.name, activity_regularizer)
        self._uses: list[Call] = []
        self._has_makers_masks = False

    def __setattr__(self, name: str, value: Any) -> None:
        held = vars(self)
        is_made = held.get("built") or "_construction" in held
        if name in self._unwatched or not (is_made or name in held or name in RULE_NAMES):
            object.__setattr__(self, name, value)
            return
        is_in_call, clock = _is_training.get() is not None, Editable._clock
        for key, stored in attributes_for(self, name, value, is_in_call=is_in_call).items():
            super().__setattr__(key, stored)
        is_setting = not (name.startswith("_") and is_built_in(type(self)))
        is_by_program = not is_in_call and listeners.trace is None
        if clock is not Editable._clock and is_made and is_setting and is_by_program:
            self._count_edit(name)

    def __repr__(self) -> str:
        return one_line(self)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        return versioned(super().__reduce_ex__(protocol))

    def build(self, input_shape: Any) -> None:
        """Make the weights, with `add_weight`.

        Args:
            input_shape: The shape that the layer is first used on, with the batch first and None
                for a free size. For a list of inputs, a list of shapes.
        """

    def call(self, inputs: Any, /, *args: Any, **kwargs: Any) -> Tensor | Any:
        """Compute the output, with ops. A subclass defines this, and a program calls the layer.

        Args:
            inputs: A tensor, or a list of them.
            *args: Nothing. A subclass declares only the arguments that it uses.
            **kwargs: `training`, which is true where dropout and the like take effect; `mask`; and
                the other keywords of the layer's call.

        Returns:
            A tensor, or a list of them.
        """
        raise TypeError(f"{type(self).__name__} must define call(inputs, training)")

    def compute_output_shape(self, input_shape: Any) -> Any:
        """Work out the output's shape, or raise if the layer cannot take `input_shape`.

        Args:
            input_shape: A tuple with the batch first and None for a free size, or a list of those.

        Returns:
            A tuple of the same form, or a list of them for several outputs.
        """
        return input_shape

    @property
    def supports_masking(self) -> bool:
        """Whether the output keeps the input's mask. Setting it to False drops that unwarned."""
        return bool(vars(self).get("supports_masking", self._passes_mask))

    @supports_masking.setter
    def supports_masking(self, supports_masking: bool) -> None:
        vars(self)["supports_masking"] = supports_masking

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        """Work out which steps of the output later layers skip.

        Args:
            inputs: What `call` was given.
            mask: The input's mask or None, or a list of those for a list of inputs.

        Returns:
            The output's mask or None, or a list of those for several outputs.
        """
        if mask is None or not self.supports_masking:
            return None
        return mask[0] if isinstance(mask, list) else mask

    def add_weight(
        self,
        name: str,
        shape: Sequence[int],
        initializer: Initializer,
        *,
        regularizer: str | Regularizer | None = None,
        trainable: bool = True,
        constraint: str | Constraint | None = None,
    ) -> Variable:
        """Make a float32 weight of this layer.

        Args:
            name: Must be unique within the layer. Saved files know the weight by it.
            shape: Its sizes, all known.
            initializer: Its first values.
            regularizer: A penalty on it, in place of the one that the layer was given for that
                name.
            trainable: False for state that gradients do not change, such as a moving average.
            constraint: A limit on it, in place of the one that the layer was given for that name.

        Returns:
            The variable, which is also among `weights`.
        """
        shape = tuple(shape)
        if name in self._own_weights:
            raise ValueError(f"{self.name}: already has a weight named {name!r}")
        value = initial_value(self.name, name, shape, initializer)
        variable = Variable(value, trainable and self.trainable, f"{self.name}/{name}", "float32")
        # The layer's rule for "bias" also covers "query/bias".
        kind = name.rpartition("/")[2]
        self._own_weights[name] = Weight(
            variable,
            trainable,
            rules.find_regularizer(self.name, regularizer) or self._regularizers.get(kind),
            rules.find_constraint(self.name, constraint) or self._constraints.get(kind),
        )
        return variable

    def add_loss(self, loss: TensorLike) -> None:
        """From inside `call`, add a term to `losses`, and so to the loss that `fit` lowers.

        Args:
            loss: A scalar, most often a mean over the batch. Several values are summed.
        """
        if _is_training.get() is None:
            raise ValueError(
                f"{self.name}: add_loss belongs inside a layer's or a model's call. For a penalty "
                "on a weight, give the weight a regularizer."
            )
        added_losses.note_loss(self, loss)

    @property
    def losses(self) -> list[Tensor]:
        """The scalars that this thread's latest call added, inner layers' too, and penalties."""
        return vars(self)["losses"] if "losses" in vars(self) else added_losses.losses_of(self)

    @losses.setter
    def losses(self, own: Any) -> None:
        # A subclass may have its own use for the name.
        vars(self)["losses"] = own

    def call_with(
        self: Computes[Output_co], weights: OtherWeights, inputs: Any, **keywords: Any
    ) -> Output_co:
        """Apply the layer with other weights, which gradients and `vmap` then reach.

        No variable changes, not even a batch norm's statistics, and other threads see nothing.

        Args:
            weights: A value for each of `weights`, or of `trainable_weights`; or a dict from some
                of those variables to values.
            inputs: What a call of the layer takes.
            **keywords: Those of that call, such as `training`.

        Returns:
            What that call gives.

        >>> model = tf.Sequential([tf.Input((2,)), tf.layers.Dense(1)])
        >>> model.call_with([[[1.0], [2.0]], [0.5]], [[3.0, 4.0]]).tolist()
        [[11.5]]
        """
        layer: Any = self
        with standing_in(layer, weights):
            outputs: Output_co = layer(inputs, **keywords)
        return outputs

    @overload
    def __call__(self, inputs: Placeholders, **keywords: Any) -> SymbolicTensor | Any: ...
    @overload
    def __call__(self: Computes[Output_co], inputs: Any, **keywords: Any) -> Output_co: ...
    def __call__(
        self, inputs: Any, *, training: bool | None = None, mask: Any = None, **keywords: Any
    ) -> Any:
        """Apply the layer to tensors, or connect it to placeholders.

        Args:
            inputs: A batch or a placeholder, or a list of either for a layer with several inputs.
            training: Whether to act as in training. None follows the calling layer, and is
                otherwise false. With placeholders, a value that is given holds in both `fit` and
                `predict`.
            mask: Replaces the mask that an earlier layer gave the input.
            **keywords: Passed on to `call`.

        Returns:
            A tensor for tensors and a placeholder for placeholders, or a list of several.
        """
        is_usual = type(inputs) is Tensor and mask is None and not keywords
        if is_usual and self.built and not self._takes_list and listeners.trace is None:
            # One tensor, in eager code. A small call would spend most of its time on the rest.
            self._check_shape(inputs._shape, keywords)
            return self._apply([inputs], False, training, None, keywords)
        is_list = self._is_list_of_inputs(inputs)
        items = list(inputs) if is_list else [inputs]
        if any(isinstance(item, SymbolicTensor) for item in items):
            given = {"training": training, "mask": mask}
            keywords |= {key: value for key, value in given.items() if value is not None}
            return self._connect(items, is_list, keywords)
        if (keywords or mask is not None) and placeholders_in([mask, keywords]):
            raise TypeError(f"{self.name}: cannot mix placeholders with tensors")
        tensors = [as_tensor(self.name, item) for item in items]
        shapes: list[OpenShape] = [x.shape for x in tensors]
        if listeners.trace is not None:
            shapes = list(map(shape_for_layers, shapes))
            note_call(self, shapes[0])
        self._prepare(shapes, is_list)
        self._check_shape(shapes if is_list else shapes[0], keywords)
        if listeners.trace is None:
            return self._apply(tensors, is_list, training, mask, keywords)
        with following(self):
            return self._apply(tensors, is_list, training, mask, keywords)

    def _apply(
        self,
        tensors: list[Tensor],
        is_list: bool,
        training: bool | None,
        mask: Any,
        keywords: dict[str, Any],
    ) -> Any:
        has_masks = mask is not None or live_masks
        masks = input_masks(self.name, tensors, is_list, mask) if has_masks else None
        inputs = tensors if is_list else tensors[0]
        mask = None if masks is None else masks if is_list else masks[0]
        if (is_outer_training := _is_training.get()) is None:
            added_losses.begin_call(self)
        training = bool(is_outer_training if training is None else training)
        declared = _parameters(type(self).call)
        if "training" in declared:
            keywords["training"] = training
        if "mask" in declared:
            keywords["mask"] = mask
        is_users = not self._has_makers_masks and self._has_users_call()
        ended = masks and ended_masks.get()
        token, keeping = _is_training.set(training), operators_keep_masks.set(is_users)
        try:
            outputs = self.call(inputs, **keywords)
        finally:
            _is_training.reset(token)
            operators_keep_masks.reset(keeping)
        if isinstance(outputs, tuple):
            outputs = list(outputs)
        if self._activity_regularizer is not None:
            added_losses.note_activity(self, self._activity_regularizer, outputs)
        if (new_mask := self.compute_mask(inputs, mask)) is not None or live_masks:
            keeps_others = not (is_users and self._decides_mask())
            outputs = self._with_masks(outputs, new_mask, tensors, keeps_others)
        if masks is not None:
            self._check_mask_is_kept(masks, outputs, is_used_inside=ended != ended_masks.get())
        if lost_masks:
            follow_lost_masks(self, tensors, keywords, outputs, is_masked=masks is not None)
        return outputs

    @property
    def input(self) -> Any:
        """The placeholder, or the list of them, that the layer was connected to."""
        call = only_use(self.name, self._uses, "input")
        return list(call.inputs) if call.takes_list else call.inputs[0]

    @property
    def output(self) -> Any:
        """The placeholder, or the list of them, that the layer makes. A new model can end there."""
        outputs = only_use(self.name, self._uses, "output").outputs
        return outputs[0] if len(outputs) == 1 else list(outputs)

    @property
    def trainable(self) -> bool:
        """Whether training changes this layer's weights."""
        return self._trainable

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        for layer in self._all_layers():
            layer._trainable = bool(trainable)
        for variable, is_learned, *_ in self._all_weights():
            variable.trainable = is_learned and bool(trainable)

    @property
    def weights(self) -> list[Variable]:
        """The trainable weights and then the others, as TF.js orders them."""
        variables = self._variables()
        return [variables[place] for place in trainable_first(variables)]

    @property
    def trainable_weights(self) -> list[Variable]:
        """Those of `weights` that training changes."""
        return [variable for variable in self.weights if variable.trainable]

    def get_weights(self) -> list[Tensor]:
        """Take a snapshot of `weights`.

        Returns:
            A tensor for each weight, which later training leaves as it is.
        """
        remember_snapshot(self, self._variables())
        return [clone(variable) for variable in self.weights]

    def set_weights(self, values: Sequence[TensorLike]) -> None:
        """Assign all of `weights`. If any value does not suit, none changes.

        Args:
            values: One for each of `weights`, in that order and of its shape. What `get_weights`
                gave returns to its own weights, though freezing has changed their order since.
        """
        weights = self._variables()
        if len(values) != len(weights):
            raise ValueError(
                f"set_weights: {self.name} has {len(weights)} weights, got {len(values)}"
            )
        assign_together(zip(destinations(self, weights, values), values, strict=True))

    def count_params(self) -> int:
        """Count the layer's parameters.

        Returns:
            The number of values in `weights`, trainable or not.
        """
        return sum(variable.size for variable in self.weights)

    def reset_states(self) -> None:
        """Zero the states of the stateful recurrent layers inside this one."""
        for layer in self._inner_layers():
            layer.reset_states()

    def _all_layers(self) -> "list[Layer]":
        """Return this layer and each one inside it, once."""
        found: dict[Layer, None] = {}
        pending = [self]
        while pending:
            if (layer := pending.pop()) not in found:
                found[layer] = None
                pending += layer._inner_layers()[::-1]
        return list(found)

    def _inner_layers(self) -> "list[Layer]":
        """Return the layers held in attributes, directly or in lists and dicts."""
        if not is_built_in(type(self)):
            return list(held_by(self, Layer))
        found: list[Layer] = []
        for held in vars(self).values():
            items = list(held.values()) if isinstance(held, dict) else held
            for item in items if isinstance(items, list | tuple) else (items,):
                if isinstance(item, Layer):
                    found.append(item)
        return found

    def _inner_scope(self, scope: str, inner: "Layer", index: int) -> str:
        """Return what the names of an inner layer's weights start with."""
        return f"{scope}/{inner.name}"

    def _variables(self) -> list[Variable]:
        """Return the weights in an order that freezing does not change."""
        return [weight.variable for weight in self._all_weights()]

    def _penalties(self) -> list[Tensor]:
        ruled = [(w.regularizer, w.variable) for w in self._all_weights() if w.regularizer]
        return [rules.penalty(variable.name, rule, variable) for rule, variable in ruled]

    def _all_weights(self) -> list[Weight]:
        """Return each once. Of two layers that hold it, one that only borrows it has no say."""
        found: dict[int, Weight] = {}
        for layer in self._all_layers():
            for weight in layer._own_weights.values():
                if not layer._borrows_weights or id(weight.variable) not in found:
                    found[id(weight.variable)] = weight
        return list(found.values())

    def _held_variables(self) -> dict[Variable, str]:
        return {held: name for name, held in vars(self).items() if isinstance(held, Variable)}

    def _adopt_variables(self, earlier: Container[Variable] = frozenset()) -> None:
        """Count the plain variables that a user's layer made as weights, to train and save them."""
        if is_built_in(type(self)) or not (held := self._held_variables()):
            return
        known = {weight.variable for weight in self._all_weights()}
        for variable, name in held.items():
            if variable not in known and variable not in earlier:
                self._own_weights.setdefault(name, Weight(variable, variable.trainable))

    def _check_rules_apply(self) -> None:
        """A rule may be about a weight that is switched off, but not about an unknown one."""
        kinds = {name.rpartition("/")[2] for name in self._own_weights}
        for argument in self._rule_arguments:
            kind = rules.weight_ruled_by(argument)
            if kind not in kinds and not hasattr(self, "use_bias" if kind == "bias" else kind):
                raise ValueError(
                    f"{self.name}: was given {argument}, but its weights are {sorted(kinds)}"
                )

    def _reads_mask(self) -> bool:
        """Whether a prediction's values depend on the input's mask."""
        return self._takes_mask()

    def _takes_mask(self) -> bool:
        return "mask" in _parameters(type(self).call)

    def _has_users_call(self) -> bool:
        return not is_built_in(type(self).call)

    def _is_list_of_inputs(self, inputs: Any) -> bool:
        is_list = isinstance(inputs, list | tuple)
        if self._has_users_call() and not self._takes_list:
            return is_list and any(isinstance(item, Tensor | SymbolicTensor) for item in inputs)
        has_placeholders = is_list and any(isinstance(item, SymbolicTensor) for item in inputs)
        if has_placeholders and not self._takes_list:
            raise TypeError(f"{self.name}: takes one input, but got a list of {len(inputs)}")
        if self._takes_list and not is_list:
            raise TypeError(f"{self.name}: takes a list of inputs, but got one")
        return self._takes_list

    def _with_masks(self, outputs: Any, mask: Any, inputs: list[Tensor], keeps_others: bool) -> Any:
        return with_masks(outputs, mask, inputs, keeps_others=keeps_others)

    def _decides_mask(self) -> bool:
        """Whether the layer says what becomes of a mask, and does not leave it to the default."""
        kind = type(self)
        return (
            "supports_masking" in vars(self)
            or kind.supports_masking is not Layer.supports_masking
            or kind.compute_mask is not Layer.compute_mask
        )

    def _check_mask_is_kept(self, masks: list[Any], outputs: Any, *, is_used_inside: bool) -> None:
        listed = outputs if isinstance(outputs, list) else [outputs]
        if any(mask_of(y) is not None for y in listed):
            return
        is_used_up = self._takes_mask() and not (
            self._has_users_call() and any(has_steps_of(masks, y) for y in listed)
        )
        is_meant = is_used_up or is_used_inside or self._has_makers_masks or self._decides_mask()
        note_ended_mask(self.name, is_lost=not is_meant)

    def _output_shape(self, input_shape: Any, keywords: dict[str, Any]) -> Any:
        """`compute_output_shape`, for the layers in which it depends on the call's keywords."""
        return self.compute_output_shape(input_shape)

    def _check_shape(self, input_shape: Any, keywords: dict[str, Any]) -> None:
        self._output_shape(input_shape, keywords)

    def _prepare(self, shapes: Sequence[OpenShape], is_list: bool) -> None:
        """Build the layer, if it is not built yet."""
        if not self.built:
            before, earlier = dict(self._own_weights), self._held_variables()
            try:
                with unobserved():
                    self.build(list(shapes) if is_list else shapes[0])
                    self._adopt_variables(earlier)
                    self._check_rules_apply()
            except BaseException:
                self._own_weights = before
                raise
            self.built = True
            if not self.trainable:
                self.trainable = False
            self._name_weights()

    def _admit(self, shape: OpenShape) -> None:
        """Leave free each size in which `shape` differs from the one that built the layer."""

    def _name_weights(self) -> None:
        for name, variable in named_weights(self):
            variable.name = name

    def _output_dtypes(self, input_dtypes: list[str]) -> list[str]:
        return ["float32" if self._own_weights else input_dtypes[0]]

    def _connect(
        self, inputs: list[Any], is_list: bool, keywords: dict[str, Any]
    ) -> SymbolicTensor | list[SymbolicTensor]:
        if not all(isinstance(item, SymbolicTensor) for item in inputs):
            raise TypeError(f"{self.name}: cannot mix placeholders with tensors")
        declared = _parameters(type(self).call)
        if "**" not in declared and (unknown := set(keywords) - declared - {"training", "mask"}):
            raise TypeError(f"{self.name}: a call takes no argument {min(unknown)!r}")
        with added_losses.own_ledger("none"):
            result = self._describe_outputs(inputs, is_list, keywords)
        if isinstance(result, dict):
            raise TypeError(f"{self.name}: to return a dict, subclass tf.Model in place of Layer")
        call = Call(
            self, inputs, is_list, keywords, result if isinstance(result, list) else [result]
        )
        for output in call.outputs:
            output._source = call
        self._uses.append(call)
        return list(result) if isinstance(result, list) else result

    def _needs_tracing(self) -> bool:
        """Whether only the user's code can tell the output's shape, or build the inner layers."""
        if not self._has_users_call():
            return callable(vars(self).get("activation"))
        is_built = all(layer.built for layer in self._all_layers())
        return is_built_in(type(self).compute_output_shape) or not is_built

    def _describe_outputs(
        self, inputs: list[SymbolicTensor], is_list: bool, keywords: dict[str, Any]
    ) -> SymbolicTensor | list[SymbolicTensor]:
        """Build the layer if need be, and return new placeholders that nothing makes yet."""
        given = [x.shape for x in inputs]
        self._prepare(given, is_list)
        if self._needs_tracing():
            result = layer_outputs(self, inputs if is_list else inputs[0], keywords)
            self._name_weights()
            return result
        shape = self._output_shape(given if is_list else given[0], keywords)
        shapes = shape if isinstance(shape, list) else [shape]
        dtypes = self._output_dtypes([x.dtype for x in inputs])
        pairs = zip(shapes, dtypes * len(shapes) if len(dtypes) == 1 else dtypes, strict=True)
        outputs = [SymbolicTensor(tuple(sizes), dtype, self.name) for sizes, dtype in pairs]
        return outputs if isinstance(shape, list) else outputs[0]


@functools.cache
def _parameters(call: Callable[..., Any]) -> frozenset[str]:
    """Return the names after `self` and the inputs, with "**" if any keyword is taken."""
    parameters = list(inspect.signature(call).parameters.values())[2:]
    return frozenset("**" if p.kind == p.VAR_KEYWORD else p.name for p in parameters)
