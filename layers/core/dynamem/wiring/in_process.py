"""A store in the user's own process: it embeds and refreshes during the request."""

from functools import cached_property

from dynamem import aws
from dynamem.clock import Clock
from dynamem.indexing.inline import InlineIndexer, NoIndexer
from dynamem.indexing.model_guard import ModelGuard
from dynamem.models.embedder import Embedder
from dynamem.operations.setup import Setup, shape_of
from dynamem.rules.embedding import EmbeddingSpec
from dynamem.rules.errors import NoModel
from dynamem.rules.scores import DistanceFunction
from dynamem.search.catch_up import PipelineTerms
from dynamem.storage.journal import NoJournal
from dynamem.storage.schema import Schema
from dynamem.storage.table import Table
from dynamem.storage.wire import dynamodb_client
from dynamem.wiring.parts import Mode, Parts, Settings

_REMEDY = "call the store's backfill()"


class InProcess(Parts):
    def __init__(
        self, settings: Settings, dynamodb: aws.Client, embedder: Embedder | None, clock: Clock
    ) -> None:
        super().__init__(settings, dynamodb, clock)
        self._embedder = embedder

    @cached_property
    def mode(self) -> Mode:
        keeper, embedder = self.keeper, self._embedder
        return Mode(
            indexer=InlineIndexer(keeper, self.spec, embedder) if embedder else NoIndexer(keeper),
            recent_writes=NoJournal(),
            refreshes=self.direct_refreshes,
            guard=ModelGuard(
                self.model_record, self.spec, self.clock, fields_must_match=False, remedy=_REMEDY
            ),
            pipeline=PipelineTerms(longest_wait=0, stalled_after=0, remedy=_REMEDY),
            filter_on_timeline=False,
        )

    def embedder(self) -> Embedder:
        if self._embedder is None:
            raise NoModel("there is no model to embed with; configure an index")
        return self._embedder


def adoption(
    session: aws.Session, table_name: str, dimensions: int | None, distance: DistanceFunction | None
) -> Setup:
    """Return the setup of a table that exists, for a stack to take it over."""
    dynamodb, clock = dynamodb_client(session), Clock()
    shape = shape_of(Schema(Table(dynamodb, table_name, clock), clock), dimensions, distance)
    return InProcess(Settings(table_name, EmbeddingSpec(None), shape), dynamodb, None, clock).setup
