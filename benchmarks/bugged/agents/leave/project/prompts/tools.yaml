- name: get_employee
  description: >
    Look up an employee's record.
    The balance is as of this morning.
  input_schema:
    type: object
    required: [username]
    properties:
      username:
        type: string
        description: The part of the email address before the at sign.
- name: search_handbook
  description: >
    Search the staff handbook.
    The best sections come first.
  input_schema:
    type: object
    required: [query]
    properties:
      query:
        type: string
        description: A few keywords.
- name: calculate_working_days
  description: >
    Count the working days in a period.
    Weekends are left out.
  input_schema:
    type: object
    required: [first, last, holidays]
    properties:
      first:
        type: string
        description: The first day off, as YYYY-MM-DD.
      last:
        type: string
        description: The last day off, as YYYY-MM-DD.
      holidays:
        type: array
        items: {type: string}
        description: Days on which the office is closed.
