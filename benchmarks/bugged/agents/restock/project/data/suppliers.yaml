TEA-01:
  supplier: Assam Direct
  case_size: 12
  notes:
    - Deliveries come on Tuesdays.
    - Pallets must be returned.
OAT-07:
  supplier: Highland Mills
  case_size: 20
  notes:
    - Store away from damp.
    - Invoices come by post.
JAM-03:
  supplier: Orchard Kitchen
  case_size: 6
  notes:
    - The jars are glass.
    - The minimum order is 10 cases.
