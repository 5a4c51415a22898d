CREATE TABLE shop_type (
  id   BIGINT PRIMARY KEY,
  name VARCHAR(30) NOT NULL,
  sort INT NOT NULL
);
INSERT INTO shop_type VALUES (1, 'Bakeries', 20), (2, 'Noodle bars', 30), (3, 'Tea houses', 10);

CREATE TABLE shop (
  id         BIGINT PRIMARY KEY,
  name       VARCHAR(50) NOT NULL,
  type_id    BIGINT NOT NULL,
  open_hours VARCHAR(20),
  avg_price  DECIMAL(8, 2) NOT NULL,
  is_open    TINYINT(1) NOT NULL,
  created_at DATETIME NOT NULL
);
INSERT INTO shop VALUES
  (1, 'Corner Bakery', 1, '7-15', 6.50, 1, '2024-01-05 08:00:00'),
  (2, 'Weir Noodles', 2, NULL, 12.00, 0, '2024-03-11 17:45:30'),
  (3, '堤岸茶馆', 3, '10-22', 9.80, 1, '2024-07-20 12:30:05'),
  (4, 'The Dry Crust', 1, NULL, 4.25, 1, '2024-11-02 06:15:00');

CREATE TABLE product (
  id         BIGINT PRIMARY KEY,
  shop_id    BIGINT NOT NULL,
  title      VARCHAR(50) NOT NULL,
  note       VARCHAR(100),
  cents      INT NOT NULL,
  updated_at DATETIME NOT NULL
);
INSERT INTO product VALUES
  (1, 3, 'Oolong, 100 g', 'Roasted', 1490, '2024-08-01 09:00:00'),
  (2, 1, 'Rye loaf', NULL, 400, '2024-02-29 05:30:15'),
  (3, 2, 'Beef noodles', 'Hot', 1125, '2024-04-18 19:05:40'),
  (4, 1, 'Seed roll', NULL, 80, '2024-12-24 07:00:00');

CREATE TABLE customer (
  id            BIGINT PRIMARY KEY,
  nick_name     VARCHAR(30) NOT NULL,
  city          VARCHAR(30),
  points        INT NOT NULL,
  password_hash VARCHAR(60) NOT NULL
);
INSERT INTO customer VALUES
  (1, 'early-bird', 'Leeds', 120, 'not-a-real-hash-1'),
  (2, 'noodle-fan', NULL, 0, 'not-a-real-hash-2'),
  (3, 'tea-only', 'Hangzhou', 45, 'not-a-real-hash-3'),
  (4, 'crumbs', NULL, 7, 'not-a-real-hash-4');
