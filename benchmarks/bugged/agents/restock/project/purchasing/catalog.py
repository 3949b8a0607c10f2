import yaml

from purchasing.settings import DATA


def load_sheet(sku):
    products = yaml.safe_load((DATA / "suppliers.yaml").read_text())
    return products[sku]


def cases_for(units, case_size):
    full_cases, rest = divmod(max(units, 0), case_size)
    return full_cases + 1 if rest else full_cases
