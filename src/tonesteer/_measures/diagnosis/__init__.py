"""`diagnose`: is a direction real?"""

from tonesteer._measures.diagnosis.diagnose import diagnose
from tonesteer._measures.diagnosis.findings import Diagnosis

__all__ = ["Diagnosis", "diagnose"]
