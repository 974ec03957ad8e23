"""The registry of operations. To add one, define it in its own module and list it here."""

from slicewise_service.operations.adapt import ADAPT
from slicewise_service.operations.barycenter import BARYCENTER
from slicewise_service.operations.busemann import BUSEMANN
from slicewise_service.operations.cohort import COHORT
from slicewise_service.operations.compare_pairs import COMPARE_PAIRS
from slicewise_service.operations.distance import DISTANCE
from slicewise_service.operations.distance_matrix import DISTANCE_MATRIX
from slicewise_service.operations.drift import DETECT_DRIFT, FIT_REFERENCE
from slicewise_service.operations.embed import EMBED
from slicewise_service.operations.flow import FLOW
from slicewise_service.operations.indexing import (
    ADD_DOCUMENTS,
    CREATE_COLLECTION,
    REFIT_COLLECTION,
    REMOVE_DOCUMENTS,
)
from slicewise_service.operations.kernel import KERNEL
from slicewise_service.operations.match import MATCH
from slicewise_service.operations.model_actions import MODEL_ACTIONS
from slicewise_service.operations.operation import Operation
from slicewise_service.operations.pca import PCA
from slicewise_service.operations.plan import PLAN
from slicewise_service.operations.project import PROJECT
from slicewise_service.operations.regress import REGRESS
from slicewise_service.operations.sample import SAMPLE
from slicewise_service.operations.search import CLASSIFY, COLLECTION_MATRIX, EVALUATE, SEARCH
from slicewise_service.operations.training import AUTOENCODER, DENSITY, PROTOTYPES
from slicewise_service.operations.two_sample_test import TWO_SAMPLE_TEST

#: By name, in the order of the API documentation.
OPERATIONS: dict[str, Operation] = {
    operation.name: operation
    for operation in (
        DISTANCE,
        DISTANCE_MATRIX,
        COMPARE_PAIRS,
        PROJECT,
        EMBED,
        KERNEL,
        TWO_SAMPLE_TEST,
        FIT_REFERENCE,
        DETECT_DRIFT,
        SAMPLE,
        FLOW,
        BARYCENTER,
        COHORT,
        PLAN,
        BUSEMANN,
        PCA,
        MATCH,
        ADAPT,
        REGRESS,
        DENSITY,
        AUTOENCODER,
        PROTOTYPES,
        *MODEL_ACTIONS,
        CREATE_COLLECTION,
        ADD_DOCUMENTS,
        REMOVE_DOCUMENTS,
        REFIT_COLLECTION,
        SEARCH,
        CLASSIFY,
        EVALUATE,
        COLLECTION_MATRIX,
    )
}
